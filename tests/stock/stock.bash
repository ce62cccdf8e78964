# rdma-core's own examples and perftest, unmodified.
# shellcheck disable=SC2154 # tests/shell-test sets $run

# shellcheck source=tests/stock/common.sh
source "$tests/stock/common.sh"

port=18515 # the default of all these programs

check_pingpong() {
	serve $port "$@" -g 0
	connect "$@" -g 0 127.0.0.1
	expect_match client '^1000 iters in'
	expect_match server '^1000 iters in'
}

check_perftest() {
	choose_perftest_options "$1"
	serve $port "$@" "${perftest_options[@]}"
	connect "$@" "${perftest_options[@]}" 127.0.0.1
	expect_perftest_result "$1"
}

pingpong() { kindly_and_strictly check_pingpong "$@"; }
perftest() { kindly_and_strictly check_perftest "$@"; }

check_devinfo() {
	expect_status 0 "${run[@]}" --devices 2 -- "$1" -v
	expect_match out '^hca_id:\s+shadow0$'
	expect_match out '^hca_id:\s+shadow1$'
	expect_match out 'state:\s+PORT_ACTIVE'
	expect_match out 'active_mtu:\s+4096'
	expect_match out 'link_layer:\s+Ethernet'
	expect_match out 'GID\[  0\]:\s+::ffff:127\.0\.0\.1, RoCE v2'
	expect_match out 'GID\[  1\]:\s+::1, RoCE v2'
}

test_runs_unprivileged_with_only_loopback() {
	((EUID != 0))
	expect_match /proc/self/status '^CapEff:\s+0+$'
	[[ $(ip -oneline link | cut -d ' ' -f 2) == lo: ]]
}

test_ibv_devices() {
	expect_status 0 "${run[@]}" -- ibv_devices
	expect_match out '^\s+shadow0\s+02534e[0-9a-f]{10}$'
}

test_ibv_devinfo() { kindly_and_strictly check_devinfo ibv_devinfo; }

test_rc_pingpong() { pingpong ibv_rc_pingpong; }
test_rc_pingpong_with_events() { pingpong ibv_rc_pingpong -e; }
test_rc_pingpong_with_batches_and_timestamps() { pingpong ibv_rc_pingpong -N -t; }
test_uc_pingpong() { pingpong ibv_uc_pingpong; }
test_ud_pingpong() { pingpong ibv_ud_pingpong; }
test_srq_pingpong() { pingpong ibv_srq_pingpong; }

# Both ends open one file for their XRC domain, so each needs a device of its own.
check_xsrq_pingpong() {
	local run=("${run[@]}" --devices 2)
	serve $port ibv_xsrq_pingpong -g 0 -d shadow0
	connect ibv_xsrq_pingpong -g 0 -d shadow1 127.0.0.1
	expect_match client '^success'
	expect_match server '^success'
}

test_xsrq_pingpong() { kindly_and_strictly check_xsrq_pingpong; }

test_write_bw() { perftest ib_write_bw; }
test_read_bw() { perftest ib_read_bw; }
test_send_bw() { perftest ib_send_bw; }
test_atomic_bw() { perftest ib_atomic_bw; }
test_write_bw_with_paging() { perftest ib_write_bw --odp; }
test_write_lat() { perftest ib_write_lat; }
test_read_lat() { perftest ib_read_lat; }
test_send_lat() { perftest ib_send_lat; }
test_send_bw_over_xrc() { perftest ib_send_bw -c XRC; }
test_send_bw_with_events() { perftest ib_send_bw -e; }
test_send_lat_over_ud() { perftest ib_send_lat -c UD; }

# The runs follow one another, since perftest's XRC files have fixed names.
test_long_perftest_over_xrc() {
	local program
	for program in ib_{write,read,send,atomic}_{bw,lat}; do
		check_perftest "$program" -c XRC
	done
}

test_address_with_no_gid_needs_an_infiniband_port() {
	serve $port ibv_rc_pingpong
	expect_status 1 timeout 60 "${run[@]}" -- ibv_rc_pingpong 127.0.0.1
	! server_wait || fail "a RoCE port took a bare LID"
	expect_match server '^shadownic: shadow0 is a RoCE port.*--link-layer infiniband'

	local program run=("${run[@]}" --link-layer infiniband)
	for program in ibv_rc_pingpong ibv_ud_pingpong; do
		serve $port $program
		connect $program 127.0.0.1
		expect_match client '^1000 iters in'
	done
	expect_status 0 "${run[@]}" -- cat /sys/class/infiniband/shadow0/ports/1/{link_layer,lid}
	[[ $(<out) == $'InfiniBand\n0x1' ]]
}

# Each waits 3 s after joining, so the sender starts once the receiver has joined.
test_mckey() {
	timeout 60 "${run[@]}" -- stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1 >server 2>&1 &
	local receiver=$!
	until grep -q joined server || ! kill -0 $receiver; do sleep 0.05; done
	expect_status 0 timeout 60 "${run[@]}" --require-traffic -- mckey -m 239.1.2.3 -s
	wait $receiver || fail "$(<server)"
	expect_match server '^data transfers complete'
}

test_device_death_ends_a_write_bw_client() {
	local rule=device-fatal,after=1000
	serve $port ib_write_bw -F
	expect_status 1 timeout 60 "${run[@]}" --fault $rule -- ib_write_bw -F 127.0.0.1
	expect_match err "^shadownic: $rule fired on shadow0 in ib_write_bw"
	expect_match err "Completion with error|Couldn't post send"
	expect_match err "^shadownic: $rule fired 1 time in all"
}

test_fault_beyond_the_workload_fails_the_run() {
	serve $port ib_write_bw -F -n 200
	expect_status 125 timeout 60 \
		"${run[@]}" --fault device-fatal,after=100000 -- ib_write_bw -F -n 200 127.0.0.1
	expect_match err 'never fired'
	server_wait
}

test_newer_pingpong_talks_to_the_installed_one() {
	need_newer_rdma_core
	serve $port ibv_rc_pingpong -g 0
	local run=("${system_run[@]}")
	connect ibv_rc_pingpong -g 0 127.0.0.1
}
