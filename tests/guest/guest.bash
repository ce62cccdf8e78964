# Stale files and held locks that other processes leave in the fabric.
# shellcheck disable=SC2154 # tests/shell-test sets $run

rule=cqe-error,status=retry-exceeded,site=nowhere,optional

# An installation in ./prefix whose library finds a command that hangs.
install_stuck_command() {
	mkdir -p prefix/bin
	cp -r "$TEST_BUILD/lib" prefix
	cp "$TEST_BUILD/bin/shadownic" prefix/bin/real
	printf '#!/bin/sh\necho >asked; read -r line <answer; exit 1\n' >prefix/bin/shadownic
	chmod +x prefix/bin/shadownic
	mkfifo asked answer
}

test_looking_up_a_site_holds_up_no_other_thread() {
	install_stuck_command
	expect_status 0 prefix/bin/real run --fault "$rule" -- stuck_locate answer
}

test_long_looking_up_a_site_has_a_deadline() {
	install_stuck_command
	expect_status 0 prefix/bin/real run --fault "$rule" -- stuck_locate
	expect_match err 'cannot look up site=nowhere: .* did not answer within 20 s'
}

# The kernel cannot be made to use an inode again, so the folder is given this namespace's name.
test_a_new_namespace_inherits_no_fault_from_an_old_one() {
	unshare --map-root-user --net shadownic inject device-remove,scope=host
	local old=(/dev/shm/shadownic-*/net*)
	mv "${old[0]}" "${old[0]%/*}/net$(stat --dereference --format %i /proc/self/ns/net)"

	local jobs=()
	for _ in 1 2 3 4; do
		"${run[@]}" -- ibv_devinfo -d shadow0 >/dev/null &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do wait "$job"; done

	# The namespace's own faults still hold.
	shadownic inject device-remove,scope=host
	expect_status 255 "${run[@]}" -- ibv_devinfo -d shadow0
}

test_long_a_lock_that_is_never_released_is_an_error() {
	touch packets.pcap
	expect_refusal 'cannot capture to .*packets.pcap: .*timed out' \
		flock packets.pcap shadownic run --pcap packets.pcap -- true
}

test_a_line_of_ours_raises_no_sigpipe() {
	mkfifo pipe
	# shellcheck disable=SC2094 # the reader is there only so that opening does not block
	exec 3<>pipe 4>pipe 3<&-
	"${run[@]}" --fault port-down,verb=ibv_query_port -- env --default-signal=PIPE ibv_devinfo >out 2>&4
	expect_match out PORT_DOWN
}
