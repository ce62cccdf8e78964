# --profile and the adapter's keys of --device, as a user gives them.
# shellcheck disable=SC2154 # tests/shell-test sets $run and $tests

sample=$tests/profiles/samples/two-cards.txt

keys_of_sample() {
	printf '%s\n' mtu=2048 ports=2 down=1 gids=link-local-v1+link-local+empty+empty+ipv4-v1+ipv4 \
		max-qp=2000 max-cq=3000 max-pd=600 max-ah=700 max-srq=50 max-qp-wr=1000 max-sge=4 \
		max-sge-rd=2 max-cqe=5000 max-srq-wr=800 max-srq-sge=3 max-qp-init-rd-atom=4 \
		max-msg-sz=1048576 max-mr-size=1099511627776 gid-tbl-len=32 xrc=no srq-resize=no \
		atomics=no atomic-write=no flush=no windows=no odp=no device-memory=no multicast=no \
		routed=yes
}

test_lists_the_profiles() {
	expect_status 0 shadownic profiles
	cp out list
	for name in connectx e810 mana rxe; do
		expect_match list "^  $name "
		expect_status 0 shadownic profiles $name
		expect_match out '^mtu=1024$'
	done
	expect_output "" shadownic profiles default
	expect_refusal "'conectx'; the nearest is 'connectx'" shadownic run --profile conectx -- true
}

test_a_file_gives_its_keys_however_it_was_pasted() {
	cp "$sample" plain
	sed 's/$/\r/; 1s/^/\xef\xbb\xbf/' plain >windows
	expand plain >spaces
	sed 's/\t/\xc2\xa0/g' plain >web
	sed 's/^/> node7: /' plain >quoted
	tr '\n\t' '  ' <plain | tr -s ' ' >one-line
	sed 's/, RoCE v.$//; s/\[  1\].*/[  1]: fe80:0:0:0:0:ff:fe00:2/' plain >old-release
	sed 's/192\.0\.2\.7/192.x.x.x/' plain >masked
	for file in plain windows spaces web quoted one-line old-release masked; do
		expect_status 0 shadownic profiles ./$file
		expect_text out "$(keys_of_sample)"
	done
}

test_what_is_not_matched_is_said_once() {
	expect_status 0 "${run[@]}" --profile "$sample" -- shadownic run -- ibv_devinfo -v
	expect_match err 'taking card1 of its 2 devices'
	expect_match err 'not matched: .*max-qp-rd-atom is 16, not 32'
	[[ $(wc -l <err) == 2 ]]
}

test_the_device_reads_back_as_its_file() {
	expect_status 0 "${run[@]}" --profile <(cat "$sample") -- ibv_devinfo -v
	expect_match out 'vendor_id:\s+0x2534e$'
	expect_match out 'GID\[  5\]:\s+::ffff:127.0.0.1, RoCE v2'
	mv out ours
	expect_status 0 shadownic profiles ours
	expect_text out "$(keys_of_sample)"
}

test_a_file_of_a_known_adapter_adds_what_it_does_not_show() {
	sed 's/0x1234/0x8086/; s/part_id:\t*2/part_id: 5522/' "$sample" >intel
	expect_status 0 shadownic profiles intel
	expect_match out '^max-inline=101$'
	expect_match out '^max-sge=4$'
	! grep '^srq=no' out || fail "the file has SRQs"
}

test_hca_chooses_a_device_and_keys_override() {
	expect_status 0 "${run[@]}" --device "nic,max-cq=7,profile=$sample,hca=card0" -- ibv_devinfo -v
	expect_match out 'max_qp:\s+100$'
	expect_match out 'max_cq:\s+7$'
	expect_match out 'link_layer:\s+InfiniBand'
	expect_status 0 "${run[@]}" --profile e810,mtu=512 --device a,max-sge=2 --device b,profile=default \
		-- ibv_devinfo -v
	[[ $(grep -E '(max_sge|active_mtu):' out | awk '{ print $2 }' | xargs) == "2 512 15 4096" ]]
}

test_a_file_that_is_something_else_is_refused() {
	printf 'CA mlx5_0\n\tPort 1:\n\t\tState: Active\n' >ibstat
	grep -v max_ "$sample" >short
	sed 's/2000/lots/' "$sample" >edited
	iconv -t UTF-16 "$sample" >wide
	expect_refusal "ibstat: it has no 'hca_id:'" shadownic run --profile ibstat -- true
	expect_refusal "run ibv_devinfo with -v" shadownic run --profile short -- true
	expect_refusal "line 20: max-qp is 'lots'" shadownic run --profile edited -- true
	expect_refusal "save it as UTF-8" shadownic run --profile wide -- true
	expect_refusal "No such file" shadownic run --device nic,profile=./absent -- true
	expect_refusal "no hca 'card2', only: card0 card1" shadownic run --profile "$sample,hca=card2" -- true
}

test_bad_keys_are_refused() {
	expect_refusal "max-inline must be 0 to 256, not '512'" shadownic run --device n,max-inline=512 -- true
	expect_refusal "mtu must be 256, .* not '1500'" shadownic run --device n,mtu=1500 -- true
	expect_refusal "ports must be 1 to 2" shadownic run --device n,ports=3 -- true
	expect_refusal "down=2, but only 1 port" shadownic run --device n,down=2 -- true
	expect_refusal "memlock must be a size" shadownic run --device n,memlock=much -- true
	expect_refusal "the nearest is 'max-qp'" shadownic run --device n,max-qps=1 -- true
	expect_refusal "entries of gid-tbl-len" shadownic run --profile connectx,gid-tbl-len=2 -- true
	expect_refusal "there is no port 2" shadownic run --fault port-down,port=2 -- true
}

test_sysfs_has_the_ports_and_gid_types() {
	local ports=/sys/class/infiniband/shadow0/ports
	expect_output $'1: DOWN\n4: ACTIVE\nIB/RoCE v1\nRoCE v2\n0000:0000:0000:0000:0000:ffff:7f00:0001' \
		"${run[@]}" --profile connectx,ports=2,down=1 -- \
		cat $ports/{1,2}/state $ports/2/gid_attrs/types/{2,3} $ports/2/gids/3
}

test_env_passes_a_file_on_as_keys() {
	cp "$sample" file
	expect_status 0 shadownic env --profile file
	rm file
	expect_match out "^export SHADOWNIC_PROFILE='default,mtu=2048,"
}
