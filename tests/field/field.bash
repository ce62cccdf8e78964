# explore finds the bug of each field case, and nothing in its twin.

# shellcheck source=tests/explore/support.sh disable=SC2154 # tests/shell-test sets $tests
source "$tests/explore/support.sh"

# The type of the finding that is each program's bug.
declare -A bugs=(
	[arm_race]=hang
	[cached_gid]=failure
	[drop_order]=crash
	[first_gid]=limit
	[first_port]=limit
	[inline_limit]=limit
	[late_receive]=failure
	[lost_ack]=hang
	[lost_buffers]=hang
	[memlock_limit]=limit
	[missing_fence]=wrong
	[pool_wait]=hang
	[relaxed_flag]=failure
	[repost_chain]=failure
	[second_cm_error]=crash
	[short_send_queue]=wrong
	[small_cq]=misuse
	[stale_cache]=wrong
	[stuck_resolve]=hang
	[unchecked_status]=wrong
)

# These bugs show only on a device like that.
declare -A adapters=(
	[first_gid]=--profile=connectx
	[first_port]='--device=nic,ports=2,down=1'
	[inline_limit]=--profile=e810
	[memlock_limit]='--device=nic,memlock=rlimit'
)

# find_bug NAME OPTION...
find_bug() {
	expect_status 1 shadownic explore --wrong-exit 3 --json result.json ${adapters[$1]:+"${adapters[$1]}"} "${@:2}" \
		-- "field_$1"
	result_is true "any(.findings[]; .type == \"${bugs[$1]}\")"
}

pass_twin() {
	expect_status 0 shadownic explore --wrong-exit 3 --json result.json ${adapters[$1]:+"${adapters[$1]}"} "${@:2}" \
		-- "field_$1_fixed"
}

# check NAME OPTION...: the options keep to what shows the bug, to be quick.
check() {
	find_bug "$1" --timeout 200ms "${@:2}"
	pass_twin "$1" --timeout 200ms "${@:2}"
}

test_cached_gid() { check cached_gid --must-recover --replay port-down,reindex=yes,for=600ms --timeout 2s; }
test_drop_order() { check drop_order --kinds verb-fail --site connect_qp; }
test_lost_ack() { check lost_ack --kinds qp-fatal --site post_write; }
test_lost_buffers() { check lost_buffers --replay port-down; }
test_missing_fence() { check missing_fence --replay none; }
test_pool_wait() { check pool_wait --kinds verb-fail --site get_buffer; }
test_relaxed_flag() { check relaxed_flag --replay none; }
test_repost_chain() { check repost_chain --replay qp-stall,after=12,for=50ms; }
test_second_cm_error() { check second_cm_error --kinds neighbor-change; }
test_short_send_queue() { check short_send_queue --replay none; }
test_small_cq() { check small_cq --replay none; }
test_stale_cache() { check stale_cache --replay none; }
test_stuck_resolve() { check stuck_resolve --kinds verb-fail --site start; }
test_unchecked_status() { check unchecked_status --kinds qp-fatal --site post_send; }
test_arm_race() { check arm_race --kinds pause --site await_message; }

# A busy machine can lose this race with no fault, and explore needs a clean run that passes. So the
# twin stands in for the runs with no fault, and only the pause can show the bug.
test_late_receive() {
	local options=(--timeout 200ms --replay 'pause,verb=rdma_accept,when=after,by=50ms')
	# shellcheck disable=SC2016 # for the inner shell
	explore 1 "${options[@]}" -- \
		sh -c '[ -z "$SHADOWNIC_FAULT" ] || exec field_late_receive; exec field_late_receive_fixed'
	result_is '[["failure",true]]' '[.findings[] | [.type, (.output | test("RNR retry"))]]'
	pass_twin late_receive "${options[@]}"
}

test_a_full_queue_behind_an_endless_stall_is_no_error() {
	pass_twin repost_chain --timeout 200ms --replay qp-stall,after=12
	result_is true '.waiting != []'
}

# check_limit NAME CAUSE: both run and explore name the cause.
check_limit() {
	local options=(--explain --time-scale 0.01 "${adapters[$1]}")
	expect_status 0 shadownic run -- "field_$1"
	expect_status 1 shadownic run "${options[@]}" -- "field_$1"
	expect_match err "$2"
	expect_status 0 shadownic run "${options[@]}" -- "field_$1_fixed"
	find_bug "$1" --replay none
	expect_match result.json "met a limit: .*$2"
	pass_twin "$1" --replay none
}

test_first_gid() { check_limit first_gid 'GID 0 of shadow0 is RoCE v1.*use GID 3'; }
test_first_port() { check_limit first_port 'port 1 of nic is down'; }
test_inline_limit() { check_limit inline_limit 'max_inline_data is 220, and shadow0 has max-inline=101'; }
test_memlock_limit() {
	ulimit -l 64
	check_limit memlock_limit 'ulimit -l .RLIMIT_MEMLOCK. allows 64 KiB'
}

test_every_program_is_listed() {
	local sources=("$tests"/field/*.c)
	((${#sources[@]} == ${#bugs[@]}))
}

# With no hint of where the bug is.
explore_in_full() {
	local options=(--timeout 2s --budget 45s)
	[[ $2 != cached_gid ]] || options+=(--must-recover)
	[[ $2 != memlock_limit ]] || ulimit -S -l 64
	"$1" "$2" "${options[@]}"
}

test_long_each_bug_is_found() {
	for name in "${!bugs[@]}"; do explore_in_full find_bug "$name"; done
}

# All of them at once keep every core busy.
test_long_each_twin_is_silent_five_times_running() {
	local name pids pid
	for _ in 1 2 3 4 5; do
		pids=()
		for name in "${!bugs[@]}"; do
			(mkdir -p "$name" && cd "$name" && explore_in_full pass_twin "$name") &
			pids+=($!)
		done
		for pid in "${pids[@]}"; do wait "$pid"; done
	done
}
