# The device's files, as different programs look for them.
# shellcheck disable=SC2154 # tests/shell-test sets $run
# shellcheck disable=SC2016 # the inner shells expand their own variables

class=/sys/class/infiniband

test_from_c() {
	expect_status 0 shadownic run -- loader_paths
	expect_status 0 shadownic run -- loader_paths64
}

test_from_python() {
	expect_output '' "${run[@]}" --devices 2 -- python3 -c '
import glob, os, pathlib, stat
root = pathlib.Path("/sys/class/infiniband")
assert sorted(os.listdir(root)) == ["shadow0", "shadow1"]
assert (root / "shadow1/ports/1/state").read_text() == "4: ACTIVE\n"
assert (root / "shadow0/device").resolve(strict=True) == pathlib.Path("/sys/devices/pci534e:00/534e:00:00.0")
assert len(glob.glob(f"{root}/*/device/net/lo")) == 2
assert any("link_layer" in files for _, _, files in os.walk(root / "shadow0"))
assert stat.S_ISCHR(os.stat("/dev/infiniband/uverbs1").st_mode)
assert not (root / "shadow2").exists()'
}

test_from_bash() {
	expect_output "$class/shadow0
$class/shadow0/ports/1
Ethernet
100 Gb/sec (4X EDR)
0xffff" shadownic run -- bash -ec '
		test -d /sys/class/infiniband
		[[ -r /sys/class/infiniband/shadow0/fw_ver ]]
		[ -c /dev/infiniband/uverbs0 ]
		echo /sys/class/infiniband/*
		cd /sys/class/infiniband/shadow0/ports/1
		pwd
		cat link_layer "$PWD/rate"
		read -r key </sys/class/infiniband/shadow0/ports/1/pkeys/0
		echo "$key"'
}

test_from_ls_and_find() {
	expect_status 0 "${run[@]}" -- ls -laR $class $class/shadow0/ /dev/infiniband
	expect_text err ''
	expect_match out '^c.* uverbs0$'
	expect_output "$class/shadow0/ports/1/gid_attrs/types/1" \
		"${run[@]}" -- find -H $class/shadow0 -type f -path '*/types/*' -name 1
	expect_output "${class}_verbs/uverbs0/ibdev:shadow0" \
		"${run[@]}" -- grep -r shadow0 ${class}_verbs
}

test_named_device_shows_its_interface_and_addresses() {
	local on=("${run[@]}" --device 'mlx5_3,netdev=eth7,addr=192.0.2.1,addr=2001:db8::1' --)
	expect_output eth7 "${on[@]}" ls $class/mlx5_3/device/net
	expect_output '0000:0000:0000:0000:0000:ffff:c000:0201
2001:0db8:0000:0000:0000:0000:0000:0001
eth7' "${on[@]}" cat $class/mlx5_3/ports/1/{gids/0,gids/1,gid_attrs/ndevs/1}
}

test_files_agree_with_the_verbs() {
	local device=$class/shadow0
	expect_status 0 "${run[@]}" -- ibv_devinfo -v
	expect_match out "node_guid:\s+$("${run[@]}" -- cat $device/node_guid)$"
	expect_match out "sys_image_guid:\s+$("${run[@]}" -- cat $device/sys_image_guid)$"
	expect_match out "fw_ver:\s+$("${run[@]}" -- cat $device/fw_ver)$"
	expect_match out "port_cap_flags:\s+$("${run[@]}" -- cat $device/ports/1/cap_mask)$"
}

test_hwloc_finds_the_pci_parent_and_its_numa_node() {
	local node=/sys/devices/system/node/node0
	[[ -s $node/cpulist ]] || skip "this kernel shows no NUMA node"
	expect_output "0
$(<$node/cpulist)" "${run[@]}" -- cat $class/shadow0/device/{numa_node,local_cpulist}
	expect_status 0 "${run[@]}" --devices 2 -- hwloc-info --ancestor pci os=shadow1
	expect_match out 'PCI bus id = 534e:00:01.0'
	expect_output 0 "${run[@]}" -- hwloc-calc --physical --intersect numa os=shadow0
}

test_pci_bus_lists_the_hosts_functions_and_ours() {
	local bus=/sys/bus/pci/devices
	expect_output "$({ ls $bus 2>/dev/null || true; echo 534e:00:00.0; } | sort)" "${run[@]}" -- ls $bus
	expect_output 0x020700 "${run[@]}" --link-layer infiniband -- cat $bus/534e:00:00.0/class
}

test_rdma_tool_lists_devices_and_links() {
	local guid
	guid=$("${run[@]}" -- cat $class/shadow0/node_guid)
	expect_status 0 "${run[@]}" --devices 2 -- rdma dev
	expect_match out "^0: shadow0: node_type ca .*fw [0-9.]+ node_guid $guid sys_image_guid $guid"
	expect_match out '^1: shadow1: '
	expect_status 0 "${run[@]}" --devices 2 -- rdma -j link show shadow1/1
	expect_output 'shadow1 1 ACTIVE LINK_UP lo' \
		jq -r '.[] | "\(.ifname) \(.port) \(.state) \(.physical_state) \(.netdev)"' <<<"$(<out)"
	expect_status 0 "${run[@]}" --link-layer infiniband -- rdma link
	expect_match out " lid $(($("${run[@]}" --link-layer infiniband -- cat $class/shadow0/ports/1/lid))) "
}

test_rdma_tool_follows_faults_of_the_host() {
	expect_status 0 shadownic inject port-down,scope=host
	expect_status 0 "${run[@]}" -- rdma link
	expect_match out '^link shadow0/1 state DOWN physical_state DISABLED netdev lo'
	expect_status 0 shadownic inject device-remove,scope=host
	expect_output '' "${run[@]}" -- rdma dev
}

test_counters_read_alike_by_any_path() {
	local port=$class/shadow0/ports/1
	expect_output 0 "${run[@]}" -- cat $port/counters/port_xmit_packets
	shadownic run -- loader_refused_send
	expect_output 2 "${run[@]}" -- cat $port/counters/port_xmit_packets
	expect_output 2 "${run[@]}" -- sh -c "cd $port/counters && cat port_rcv_packets"
	expect_status 0 "${run[@]}" -- grep -r . $port/hw_counters
	expect_match out '/out_of_buffer:1$'
	shadownic run -- loader_refused_send
	expect_status 0 "${run[@]}" -- rdma statistic show link shadow0/1
	expect_match out ' out_of_buffer 2 '
}

test_sysfs_command_keeps_a_real_path_up_to_date() {
	local port=sys/class/infiniband/shadow0/ports/1
	mkdir folder
	expect_refusal 'folder exists and is not a symbolic link' shadownic sysfs folder
	expect_refusal 'cannot make the link missing/sys' shadownic sysfs missing/sys
	shadownic sysfs sys &
	eventually grep -qsx 0 $port/counters/port_xmit_packets
	shadownic run -- loader_refused_send
	eventually grep -qx 2 $port/counters/port_xmit_packets
	shadownic inject port-down,scope=host
	eventually grep -q DOWN $port/state
	expect_text $port/counters/link_downed 1
	kill $!
	wait $!
	[[ ! -L sys ]]
}

test_rdma_tool_changes_nothing() {
	local command
	for command in 'dev set shadow0 name other' 'link add rxe0 type rxe netdev lo' resource; do
		# shellcheck disable=SC2086 # the words of the command
		! "${run[@]}" -- rdma $command 2>err || fail "rdma $command succeeded"
		expect_match err 'Operation not supported'
	done
}

test_each_set_of_devices_has_its_own_tree() {
	expect_output shadow0 shadownic run -- ls $class
	expect_output $'shadow0\nshadow1' shadownic run --devices 2 -- ls $class
	expect_output shadow0 shadownic run -- ls $class
}

test_racing_processes_see_one_whole_tree() {
	# Through a pipe: several cats that share a file overwrite each other's output.
	seq 16 | shadownic run --fabric ./fabric --devices 16 -- \
		xargs -P 16 -I {} cat ${class}_verbs/uverbs15/ibdev | cat >out
	[[ $(grep -cx shadow15 out) == 16 ]]
	[[ $(find fabric -mindepth 1 -maxdepth 1 | wc -l) == 1 ]]
}

test_program_that_never_looks_pays_nothing() {
	local look=(ls /proc/self/fd /proc/self/task)
	expect_status 0 env LD_PRELOAD="$TEST_BUILD/lib/libshadownic.so" "${look[@]}"
	[[ $(wc -l <out) == "$("${look[@]}" | wc -l)" ]]
	expect_output '' find /dev/shm -name 'shadownic-*'
}

test_unusable_fabric_is_explained() {
	local fabric
	for fabric in /nonexistent/fabric $class/fabric; do
		expect_status 2 env LD_PRELOAD="$TEST_BUILD/lib/libshadownic.so" \
			SHADOWNIC_FABRIC="$fabric" ls $class/shadow0
		expect_match err "^shadownic: cannot use the fabric folder $fabric"
	done
}
