# explore finds the bug of each example, and nothing in its twin.

# check NAME: `bugs` has its one finding's type, its function, and whether it needs --strict.
# shellcheck disable=SC2154 # tests/shell-test sets $tests
declare -A bugs=(
	[dead_peer]="hang next_completion false"
	[endless_poll]="hang wait_for_completion true"
	[event_thread]="hang watch_events false"
	[full_drain]="hang next_completion false"
	[half_built]="leak - false"
	[leaky_reconnect]="leak - false"
	[reset_and_wait]="hang next_completion false"
	[skipped_flush]="hang next_completion false"
	[stale_completion]="crash dispatch false"
	[trusted_opcode]="crash complete true"
	[unacked_event]="hang host_close false"
	[unchecked_region]="crash offer false"
)

# The faults that only change the timing take longer, and are left to the long test.
kinds=(--kinds 'cqe-error,device-fatal,kill,verb-fail,qp-fatal,cq-error,port-down,partition,gid-change')

explore() {
	expect_status "$1" shadownic explore --timeout "${timeout:-300ms}" --jobs "${jobs:-1}" \
		"${kinds[@]}" --json result.json -- "$TEST_BUILD/lib/shadownic/$2" "${@:3}" </dev/null
}

check() {
	explore 1 "$1"
	expect_output "${bugs[$1]}" jq -r \
		'.findings[] | "\(.type) \(.at.function // "-") \(.strict_only)"' result.json
	# Users have stored these ids.
	expect_match "$tests/explore/samples/version-1.known" \
		"^$(jq -r '.findings[0].id' result.json | cut -d - -f 1,2) # $1\$"
	explore 0 "$1_fixed"
	expect_output '[0,0]' jq -c '[(.findings | length), .totals.untried]' result.json
}

test_dead_peer() { check dead_peer; }
test_endless_poll() { check endless_poll; }
test_event_thread() { check event_thread; }
test_full_drain() { check full_drain; }
test_half_built() { check half_built; }
test_leaky_reconnect() { check leaky_reconnect; }
test_reset_and_wait() { check reset_and_wait; }
test_skipped_flush() { check skipped_flush; }
test_stale_completion() { check stale_completion; }
test_trusted_opcode() { check trusted_opcode; }
test_unacked_event() { check unacked_event; }
test_unchecked_region() { check unchecked_region; }

test_every_example_is_listed() {
	local twins=("$TEST_BUILD"/lib/shadownic/*_fixed)
	((${#twins[@]} == ${#bugs[@]}))
}

test_long_five_times_with_every_core_busy() {
	local name timeout=500ms jobs=4 kinds=()
	for _ in $(seq "$(nproc)"); do
		while :; do :; done &
	done
	for _ in 1 2 3 4 5; do
		for name in "${!bugs[@]}"; do check "$name"; done
	done
}
