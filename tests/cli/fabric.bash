# Where the fabric folder is, and who may use it.
# shellcheck disable=SC2154 # tests/shell-test sets $run

user_folder=/dev/shm/shadownic-$(awk -v me="$EUID" '{ print $2 + me - $1 }' /proc/self/uid_map)
namespace=$(stat --dereference --format %i /proc/self/ns/net)

test_each_name_has_a_private_folder() {
	umask 0
	shadownic run -- true
	shadownic run --fabric job -- true
	cd "$user_folder" || return
	[[ $(stat --format '%a %n' . net*) == "700 .
700 net$namespace
700 net$namespace-job" ]]
}

test_another_network_namespace_is_another_fabric() {
	shadownic run -- true
	unshare --map-root-user --net shadownic run -- true
	[[ $(find /dev/shm/shadownic-* -name 'net*' | wc -l) == 2 ]]
}

test_root_of_a_user_namespace_keeps_the_folder_of_its_user() {
	unshare --map-root-user shadownic run -- true
	expect_output "/dev/shm/shadownic-$EUID" echo /dev/shm/shadownic-*
}

test_name_with_a_slash_is_the_folder() {
	expect_output "$PWD/here" shadownic run --fabric ./here/ -- printenv SHADOWNIC_FABRIC
	expect_output 700 stat --format %a here
	[[ ! -e $user_folder ]]
}

test_unsafe_folder_is_refused() {
	mkdir -m 750 open
	expect_refusal 'open: other users have access' shadownic run --fabric ./open -- true
	mkdir -m 700 private
	ln -s private link
	expect_refusal 'symbolic link' shadownic run --fabric ./link/ -- true
	touch file
	expect_refusal 'Not a directory' shadownic run --fabric ./file -- true
	expect_refusal 'No such file' shadownic run --fabric ./missing/fabric -- true
	expect_refusal 'belongs to another user' shadownic run --fabric /usr/share -- true
	expect_refusal 'semicolon' shadownic run --fabric './a;b' -- true
	expect_refusal 'too long' shadownic run --fabric "./$(printf '%05000d' 0)" -- true
}

test_default_folder_prepared_beforehand_is_refused() {
	mkdir -m 700 elsewhere
	ln -s "$PWD/elsewhere" "$user_folder"
	expect_refusal 'symbolic link' shadownic run -- true
	rm "$user_folder"
	mkdir -m 777 "$user_folder"
	expect_refusal 'must be 0700' shadownic run -- true
}

test_another_version_s_fabric_is_refused_only_while_it_is_in_use() {
	mkdir -m 700 old
	printf '\4\0\0\0cins' >old/table
	expect_status 1 python3 -c 'import fcntl, subprocess, sys
fcntl.lockf(table := open("old/table", "r+"), fcntl.LOCK_EX, 1)
sys.exit(subprocess.call(sys.argv[1:]) != 0)' "${run[@]}" --fabric ./old -- ibv_devinfo
	expect_match err 'in use by another version'
	expect_status 0 "${run[@]}" --fabric ./old -- ibv_devinfo
}

test_full_folder_is_reported() {
	mkdir small
	expect_refusal 'No space left' unshare --map-root-user --mount sh -c \
		'mount -t tmpfs -o size=4k,mode=700 tmpfs small &&
		shadownic run --fabric ./small --fault device-fatal -- true'
}

test_read_only_folder_is_reported() {
	mkdir frozen
	expect_refusal 'Read-only file system' unshare --map-root-user --mount sh -c \
		'mount -t tmpfs -o ro,mode=700 tmpfs frozen && shadownic run --fabric ./frozen/f -- true'
	expect_status 1 unshare --map-root-user --mount sh -c \
		'mount -t tmpfs -o ro,mode=700 tmpfs frozen && "$@" --fabric ./frozen -- ibv_rc_pingpong' \
		sh "${run[@]}"
	expect_match err '^shadownic: .*frozen.*Read-only file system'
}
