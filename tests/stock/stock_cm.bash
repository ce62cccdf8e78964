# Unmodified programs that connect through librdmacm.
# shellcheck disable=SC2154 # tests/shell-test sets $run

# shellcheck source=tests/stock/common.sh
source "$tests/stock/common.sh"

check_rping() {
	serve rdma:7174 rping -s -p 7174 -C 10 -V -v "$@"
	connect rping -c -p 7174 -C 10 -V -v "$@"
	expect_match client '^ping data: rdma-ping-9:'
}

check_rdma_server() {
	serve rdma:7471 rdma_server -s 127.0.0.1
	connect rdma_client -s 127.0.0.1
	expect_match client '^rdma_client: end 0'
}

check_example() {
	serve "$1" "${@:2}" -b 127.0.0.1
	connect "${@:2}" -s 127.0.0.1
	expect_match client '^data transfers complete'
}

# perftest and qperf let their client go before they listen (see docs/compatibility.md). Only a client
# that is not strict waits for the listener, so here --strict is for their server alone.
server_options=()
serve_with_options() {
	local run=("${run[@]}" "${server_options[@]}")
	serve "$@"
}

kindly_and_with_a_strict_server() {
	"$@"
	echo "Again, with --strict for the server"
	local server_options=(--strict)
	"$@"
}

check_perftest() {
	choose_perftest_options "$1"
	serve_with_options rdma:18515 "$1" -R "${perftest_options[@]}"
	connect "$1" -R "${perftest_options[@]}" 127.0.0.1
	expect_perftest_result "$1"
}

# check_fio VERB DEPTH: fio allows no RNR retry, so its receiver must never be short of receives.
check_fio() {
	need_threads_after_fork
	local job=(--ioengine=rdma --port=8998 --bs=64k --size=4m)
	serve rdma:8998 fio --name=s "${job[@]}" --bindname=127.0.0.1 --rw=read --iodepth="$2"
	connect fio --name=c "${job[@]}" --hostname=127.0.0.1 --verb="$1" --rw=write --iodepth=4
	expect_match client 'err= 0'
	expect_match client 'io=4096KiB'
}

# Each of its tests takes a second, in a child of the server. When the results are in, that child
# calls rdma_destroy_qp on its listener, which has no QP, and crashes as it does with librdmacm.
check_qperf() {
	ulimit -c 0
	serve_with_options 19765 qperf
	expect_status 0 timeout 60 "${run[@]}" --report client.json -- qperf 127.0.0.1 -t 1 -cm1 "$@"
	mv out client
	expect_text err ""
	expect_traffic client.json
	expect_match server 'misuse: rdma_destroy_qp .* has no QP'
	! grep '^shadownic: [^ ]' server | grep -v rdma_destroy_qp || fail "the server has more to say"
	[[ $(grep -cE '^ +(bw|latency) += +[1-9]' client) == "$#" ]] || fail "$(<client)"
	server_stop
}

test_rping() { kindly_and_strictly check_rping -a 127.0.0.1; }
test_rping_over_ipv6_with_its_own_qp() { kindly_and_strictly check_rping -a ::1 -q; }
test_rdma_server() { kindly_and_strictly check_rdma_server; }
test_ucmatose() { kindly_and_strictly check_example rdma:7471 ucmatose; }
test_ucmatose_migrating() { kindly_and_strictly check_example rdma:7471 ucmatose -m -c 20; }
test_udaddy() { kindly_and_strictly check_example rdma:7174 udaddy; }
test_write_bw() { kindly_and_with_a_strict_server check_perftest ib_write_bw; }
test_fio_write() { kindly_and_strictly check_fio write 4; }
test_fio_read() { is_slow; kindly_and_strictly check_fio read 4; }
test_fio_send() { is_slow; kindly_and_strictly check_fio send 64; }

test_qperf() {
	is_slow
	check_qperf rc_bw rc_lat rc_rdma_read_bw rc_rdma_write_lat rc_rdma_write_poll_lat
	local server_options=(--strict)
	check_qperf rc_lat
}

is_gone() { ! is_listening "$1"; }
has_been_disconnected() { grep -q 'DISCONNECT EVENT' "$1"; }

# rping may wait for ever once its peer has gone, so the survivor is ended when it has said so.
test_rping_hears_of_a_peer_killed_at_any_of_its_first_20_wrs() {
	is_slow
	local ping=(rping -a 127.0.0.1 -p 7174) after survivor
	for after in {0..19}; do
		local to_be_killed=("${run[@]}" --fault "kill,after=$after" -- "${ping[@]}")

		serve rdma:7174 "${ping[@]}" -s
		expect_status 137 "${to_be_killed[@]}" -c
		eventually has_been_disconnected server
		server_stop
		eventually is_gone rdma:7174

		server_start rdma:7174 "${to_be_killed[@]}" -s >server 2>&1
		"${run[@]}" -- "${ping[@]}" -c >client 2>&1 &
		survivor=$!
		expect_status 137 server_wait
		eventually has_been_disconnected client
		kill $survivor || true
		wait $survivor || true
	done
}

test_status_lists_a_listener() {
	serve rdma:7174 rping -s -a ::1 -p 7174
	expect_status 0 shadownic status --json
	mv out status.json
	expect_output '[{"device":"shadow0","address":"::1","port":7174,"port_space":"tcp"}]' \
		jq -c '.processes[].listeners' status.json
}

test_a_running_server_loses_its_device_and_serves_again() {
	serve rdma:7174 rping -s -P -a 0.0.0.0 -p 7174 -C 3
	client rping -c -a 127.0.0.1 -p 7174 -C 3

	expect_status 0 shadownic inject device-remove,scope=host
	is_gone rdma:7174
	expect_status 0 "${run[@]}" -- ibv_devices
	! grep shadow0 out || fail "the device is still listed"
	expect_output "" "${run[@]}" -- ls /sys/class/infiniband
	! timeout 60 "${run[@]}" -- rping -c -a 127.0.0.1 -p 7174 -C 3 2>err || fail "it was served"
	expect_match err ADDR_ERROR

	expect_status 0 shadownic heal
	is_listening rdma:7174
	expect_output shadow0 "${run[@]}" -- ls /sys/class/infiniband
	expect_status 0 timeout 60 "${run[@]}" -- rping -c -a 127.0.0.1 -p 7174 -C 3 -V -v
	expect_match out '^ping data: rdma-ping-2:'
}

# Prints the order in which a listener's process was told.
order_of_removal() {
	local run=("${run[@]}" --report report.json "$@")
	serve rdma:7174 rping -s -a 127.0.0.1 -p 7174
	shadownic inject device-remove >/dev/null
	kill "$server_pid" 2>/dev/null || true
	server_wait || true
	jq -r '[.processes[].events[].event] | join(" ")' report.json
}

test_a_strict_device_tells_ids_and_contexts_in_either_order() {
	local seed
	order_of_removal >kind
	expect_text kind "device-fatal device-removal"
	for seed in 1 2 3 4; do order_of_removal --strict --seed $seed; done >strict
	expect_match strict '^device-fatal device-removal$'
	# rping exits on the removal, perhaps before the other event is raised.
	expect_match strict '^device-removal( device-fatal)?$'
}
