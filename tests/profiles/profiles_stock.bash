# Unmodified programs on each named profile that has what they need.
# shellcheck disable=SC2154 # tests/shell-test sets $run and $tests

# shellcheck source=tests/stock/common.sh
source "$tests/stock/common.sh"

export UCX_NET_DEVICES=shadow0:1 UCX_TLS=rc_verbs,ud_verbs FI_VERBS_IFACE=lo FI_TCP_IFACE=lo

# on PROFILE COMMAND...
on() {
	echo "On $1: ${*:2}"
	local run=("${run[@]}" --profile "$1")
	"${@:2}"
}

perftest() {
	local listener=18515
	[[ $* != *-R* ]] || listener=rdma:18515
	choose_perftest_options "$1"
	serve $listener "$@" "${perftest_options[@]}"
	connect "$@" "${perftest_options[@]}" 127.0.0.1
	expect_perftest_result "$1"
}

serve_rping() { serve rdma:7174 rping -s -p 7174 -C 10 -V -a 127.0.0.1; }
connect_rping() {
	connect rping -c -p 7174 -C 10 -V -v -a 127.0.0.1
	expect_match client '^ping data: rdma-ping-9:'
}
rping_pair() { serve_rping && connect_rping; }

ucx() {
	serve 13337 ucx_perftest -n 200 -w 10 "$@"
	connect ucx_perftest 127.0.0.1 -n 200 -w 10 "$@"
	expect_match client '^Final: +200 '
	! grep -E 'UCX +(ERROR|WARN)' client server || fail "UCX complains"
}

libfabric() {
	local run=("${run[@]}" --lo-as-nic)
	serve 47592 fi_pingpong -p verbs -e "$1" -I 20 -S 512 -c
	connect fi_pingpong -p verbs -e "$1" -I 20 -S 512 -c 127.0.0.1
	expect_match client '^512 +20 +=20'
}

test_rping_on_each_profile() {
	for profile in connectx e810 mana rxe; do on $profile rping_pair; done
}

test_two_processes_have_different_adapters() {
	on mana serve_rping
	on e810,ports=2,down=1 connect_rping
}

test_perftest_chooses_a_gid_that_is_routed() { on connectx perftest ib_write_bw; }
test_ucx_on_connectx() { on connectx ucx -t tag_lat; }
test_libfabric_on_e810() { on e810 libfabric msg; }

test_long_perftest_on_each_profile() {
	for profile in connectx e810 mana rxe; do
		for program in ib_{write,read,send}_{bw,lat}; do on $profile perftest "$program"; done
		on $profile perftest ib_send_bw -R
	done
	for profile in connectx rxe; do on $profile perftest ib_atomic_bw; done
	for profile in connectx e810 rxe; do on $profile perftest ib_send_lat -c UD; done
}

# UCX's RC transport needs an SRQ, which e810 lacks, and UCX needs UD, which mana lacks.
test_long_ucx_on_each_profile() {
	for profile in connectx rxe; do
		on $profile ucx -t tag_bw -s 1000000
		on $profile ucx -t ucp_get -s 100000
	done
	UCX_TLS=ud_verbs on e810 ucx -t tag_bw -s 100000
}

test_long_libfabric_on_each_profile() {
	for endpoint in msg rdm; do
		for profile in connectx e810; do on $profile libfabric $endpoint; done
		FI_UNIVERSE_SIZE=16 on rxe libfabric $endpoint
		FI_VERBS_INLINE_SIZE=0 on mana libfabric $endpoint
	done
	FI_VERBS_GID_IDX=3 on connectx libfabric dgram
	for profile in e810 rxe; do FI_VERBS_GID_IDX=1 on $profile libfabric dgram; done
}
