# Explorations that are too big for one job: --state, --shard and --site.
# shellcheck disable=SC2154,SC2016 # tests/shell-test sets $tests; $ is for the inner shells
# shellcheck source=tests/explore/support.sh
source "$tests/explore/support.sh"

runs() { jq -r '.runs[] | "\(.fault) \(.strict)"' result.json; }

test_shards_share_out_every_run_once() {
	local shard kinds=qp-fatal,cqe-error
	explore 0 --site pair_exchange -- quirk
	runs | sort >whole
	for shard in 1 2; do
		shadownic explore --kinds $kinds --site pair_exchange --shard $shard/2 --json result.json -- quirk ||
			result_is 0 .planned
		runs >>parts
	done
	expect_output "$(<whole)" sort parts
}

test_a_site_is_a_function_a_file_or_a_library() {
	explore 0 --site post_send -- quirk
	result_is 6 .planned
	explore 2 --site post -- quirk
	explore 2 --site examples/stream.c -- quirk
	explore 0 --site examples/common.c -- quirk
	explore 2 --site libibverbs -- quirk
	cc -g -shared -fPIC -o libpair.so "$tests/../examples/common.c" -libverbs
	cc -o program "$tests/../examples/endless_poll.c" -DFIXED ./libpair.so -libverbs
	explore 0 --site libpair -- ./program 1
}

# The test interrupts explore, which is its grandparent, in its ninth run.
interrupted='echo >>runs; [ $(wc -l <runs) = 9 ] && kill -INT $(cut -d " " -f 4 /proc/$PPID/stat) && sleep 5
	exec quirk abort'

test_a_state_file_carries_on_and_keeps_the_findings() {
	explore 1 --pedantic --state state -- sh -c "$interrupted"
	result_is '["interrupt",0]' '[.stopped_by, .carried_over]'
	mv result.json first.json
	explore 1 --pedantic --state state -- sh -c "$interrupted"
	expect_match err 'carrying on'
	! grep -q 'found crash' err || fail "the finding was confirmed again"
	result_is "[$(jq .tried first.json),true]" '[.carried_over, .tried == .planned]'
	result_is "$(jq -c '.findings | map(del(.runs))' first.json)" '.findings | map(del(.runs))'
	explore 1 --pedantic --state state -- sh -c "$interrupted"
	expect_match err 'has finished; starting afresh'
}

test_a_stale_or_damaged_state_file_is_said_to_be_so() {
	cp "$(command -v quirk)" program
	explore 0 --site post_send --state state -- ./program
	echo rebuilt >>program
	explore 0 --site post_send --state state -- ./program
	expect_match err 'state is stale.*starting afresh'
	jq '.finished = false | .trials[0][1] = "nonsense"' state >edited
	truncate -s 100 state
	for file in state edited; do
		explore 0 --site post_send --state $file -- ./program
		expect_match err "$file is damaged; starting afresh"
		result_is '[0,6]' '[.carried_over, .tried]'
	done
}
