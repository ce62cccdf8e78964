# explore finds the bug of each example, and nothing in its twin.

# The type of each example's one finding, its function, and whether it needs --strict.
# shellcheck disable=SC2154 # tests/shell-test sets $tests
declare -A bugs=(
	[dead_peer]="hang next_completion false"
	[endless_poll]="hang wait_for_completion true"
	[event_thread]="hang watch_events false"
	[full_drain]="hang next_completion false"
	[half_built]="leak - false"
	[leaky_reconnect]="leak - false"
	[missed_wakeup]="hang await_cq_event true"
	[reset_and_wait]="hang next_completion false"
	[skipped_flush]="hang next_completion false"
	[stale_completion]="crash dispatch false"
	[trusted_opcode]="crash complete true"
	[unacked_event]="hang host_close false"
	[unchecked_region]="crash offer false"
)

explore() {
	expect_status "$1" shadownic explore --timeout "${timeout:-300ms}" --jobs "${jobs:-1}" \
		--json result.json "${@:3}" -- "$TEST_BUILD/lib/shadownic/$2" </dev/null
}

# check NAME [OPTION]...: the options keep to what shows the bug, to be quick.
check() {
	explore 1 "$@"
	expect_output "${bugs[$1]}" jq -r \
		'.findings[] | "\(.type) \(.at.function // "-") \(.strict_only)"' result.json
	# Users have stored the ids of the examples that 0.1.0 had.
	[[ $1 == missed_wakeup ]] || expect_match "$tests/explore/samples/version-1.known" \
		"^$(jq -r '.findings[0].id' result.json | cut -d - -f 1,2) # $1\$"
	explore 0 "$1_fixed" "${@:2}"
	expect_output '[0,0]' jq -c '[(.findings | length), .totals.untried]' result.json
}

test_dead_peer() { check dead_peer --kinds cqe-error; }
test_endless_poll() { check endless_poll --kinds device-fatal --site post_send; }
test_event_thread() { check event_thread --kinds device-fatal; }
test_full_drain() { check full_drain --kinds qp-fatal; }
test_half_built() { check half_built --kinds verb-fail; }
test_leaky_reconnect() { check leaky_reconnect --kinds qp-fatal --site post_send; }
test_missed_wakeup() { check missed_wakeup --kinds pause --site ibv_req_notify_cq; }
test_reset_and_wait() { check reset_and_wait --kinds qp-fatal --site post_send; }
test_skipped_flush() { check skipped_flush --kinds qp-fatal --site post_send; }
test_stale_completion() { check stale_completion --kinds qp-fatal --site post_send; }
test_trusted_opcode() { check trusted_opcode --kinds qp-fatal --site post_send; }
test_unacked_event() { check unacked_event --kinds qp-fatal --site post_send; }
test_unchecked_region() { check unchecked_region --kinds verb-fail --site offer; }

test_every_example_is_listed() {
	local twins=("$TEST_BUILD"/lib/shadownic/*_fixed)
	((${#twins[@]} == ${#bugs[@]}))
}

test_long_five_times_with_every_core_busy() {
	local name timeout=500ms jobs=4
	for _ in $(seq "$(nproc)"); do
		while :; do :; done &
	done
	for _ in 1 2 3 4 5; do
		for name in "${!bugs[@]}"; do check "$name"; done
	done
}
