# Regions under each allocator, and what the user is told of a stale one.
# shellcheck disable=SC2154 # tests/shell-test sets $tests

need_own_allocator() {
	[[ -z ${TEST_SANITIZER-} ]] || skip "a sanitizer replaces the allocator"
}

test_the_built_in_allocator() {
	local chosen='*'
	[[ -z ${TEST_SANITIZER-} ]] || chosen='any_*'
	expect_status 0 shadownic run -- pinning_allocator "$chosen"
}

# with_allocator LIBRARY: loaded after ours, and before it.
with_allocator() {
	need_own_allocator
	# shellcheck disable=SC2016 # the inner shell expands them
	for order in '$LD_PRELOAD:$0' '$0:$LD_PRELOAD'; do
		expect_status 0 shadownic run -- \
			sh -c "LD_PRELOAD=$order exec pinning_allocator 'any_*'" "$1"
		! grep 'cannot be preloaded' err || fail "$1 is missing"
	done
}

test_jemalloc() { MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 with_allocator libjemalloc.so.2; }
test_tcmalloc() { TCMALLOC_AGGRESSIVE_DECOMMIT=1 with_allocator libtcmalloc_minimal.so.4; }

test_a_program_built_with_asan() {
	need_own_allocator
	expect_status 0 shadownic run -- pinning_asan 'any_*'
}

line_marked() { grep -n "/\* $1 \*/" "$tests/pinning/allocator_test.c" | cut -d : -f 1; }

test_check_says_where_the_memory_was_released() {
	need_own_allocator
	expect_status 0 shadownic run --check -- pinning_allocator 'a_stale_cache*'
	expect_match err 'misuse: a WR read from the region .* released by free\(\) .* used the old pages'
	expect_match err "allocator_test.c:$(line_marked 'stale: register')\)"
	expect_match err "allocator_test.c:$(line_marked 'stale: free')\)"
}

test_explain_says_so_too() {
	need_own_allocator
	expect_status 0 shadownic run --explain -- pinning_allocator 'a_stale_cache*'
	offset=$(sed -nE 's/.*released by free\(\) at pinning_allocator\+(0x[0-9a-f]+).*/\1/p' err)
	addr2line -e "$TEST_BUILD/bin/pinning_allocator" "$offset" >line
	expect_match line "allocator_test.c:$(line_marked 'stale: free')\b"
	expect_status 0 shadownic run --explain -- pinning_allocator 'a_block_that_is_trimmed*'
	expect_match err 'released by free\(\) .* failed, since the old pages could not be kept'
}

test_a_cache_that_is_right_draws_no_report() {
	need_own_allocator
	expect_status 0 shadownic run --check --explain -- pinning_allocator 'a_block_that_stays*'
	! grep shadownic: err || fail "a false alarm"
}
