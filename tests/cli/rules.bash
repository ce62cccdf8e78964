# Rules as they reach `run`, and the options that go with them.
# shellcheck disable=SC2154 # tests/shell-test sets $tests

refusal=verb-fail,verb=ibv_alloc_pd
sample=$tests/cli/samples/version-1.faults

rules_in() {
	shadownic env --format plain --seed 1 --faults "$1" 2>log | sed -n 's/^SHADOWNIC_FAULT=//p' |
		tr ';' '\n'
}

test_file_of_the_first_release_still_reads_the_same() {
	expect_output "$(<"$sample.read")" rules_in "$sample"
}

test_file_reads_the_same_as_windows_saves_it() {
	printf '\xef\xbb\xbf' >saved
	sed 's/$/ \r/; s/,/ , /g' "$sample" >>saved
	expect_output "$(<"$sample.read")" rules_in saved
	iconv -f UTF-8 -t UTF-16 "$sample" >wide
	expect_refusal 'wide: .*save it as UTF-8' shadownic run --faults wide -- true
}

test_bad_file_is_refused_with_its_line_and_word() {
	printf '# fine\r\nkill\r\n\r\ncqe-error,status=retry-exceded\r\n' >bad
	expect_refusal "bad:4: .*'retry-exceded'; the nearest is 'retry-exceeded'" \
		shadownic run --faults bad -- touch started
	expect_refusal 'SHADOWNIC_FAULTS: bad:4: ' env SHADOWNIC_FAULTS=bad shadownic run -- touch started
	echo kill,for=1s >bad
	expect_refusal "bad:1: 'for' means nothing for kill" shadownic env --faults bad
	printf '\e[32mkill\n' >bad
	expect_refusal "bad:1: .*'\?\[32mkill'" shadownic run --faults bad -- touch started
	expect_refusal 'missing: No such file' shadownic run --faults missing -- touch started
	expect_refusal 'Is a directory' shadownic run --faults . -- touch started
	[[ ! -e started ]]
}

test_a_thousand_long_rules_all_reach_the_program() {
	seq -f "$refusal,after=%g,name=$(printf '%0200d' 0)" 0 999 >many
	expect_status 0 shadownic run --faults many -- shadownic run -- actor open repeat:1001:pd
	[[ $(grep -c ENOMEM out) == 1000 && $(grep -c 'fired 1 time in all' err) == 1000 ]]
	expect_refusal 'more than 1000 rules' shadownic run --faults many --fault kill -- true
	echo kill >>many
	expect_refusal 'many:1001: more than 1000 rules' shadownic run --faults many -- true
}

test_file_past_a_mebibyte_is_refused_at_once() {
	{ echo kill,optional && head -c $((1024 * 1024 - 14)) /dev/zero | tr '\0' '#'; } >large
	expect_status 0 shadownic run --faults large -- true
	echo >>large
	expect_refusal 'more than 1 MiB' shadownic run --faults large -- true
	expect_refusal 'more than 1 MiB' shadownic run --faults /dev/zero -- true
}

test_rule_given_twice_is_one_rule() {
	expect_status 0 shadownic run --fault $refusal --fault 'VERB_FAIL, verb=alloc_pd' -- \
		shadownic run --fault $refusal -- actor open pd pd
	expect_text out $'ENOMEM\n0'
	[[ $(grep -c 'fired 1 time in all' err) == 2 ]]
}

test_rule_for_a_rank_must_fire_only_where_that_rank_ran() {
	local variable ranked=(shadownic run --fault "$refusal,rank=2" --)
	for variable in RANK OMPI_COMM_WORLD_RANK PMI_RANK PMIX_RANK SLURM_PROCID; do
		expect_status 0 "${ranked[@]}" env $variable=2 actor open pd
		expect_text out ENOMEM
	done
	expect_status 0 "${ranked[@]}" env SLURM_PROCID=2 RANK=1 actor open pd
	expect_text out 0
	expect_match err 'no process here had that rank'
	expect_refusal 'tested nothing' "${ranked[@]}" env RANK=2 actor open
	expect_refusal 'tested nothing' env RANK=2 "${ranked[@]}" true
}

test_printed_seed_repeats_the_run() {
	local random=(--fault "$refusal,rate=50%" -- actor open repeat:64:pd) seed
	shadownic run "${random[@]}" >first 2>err
	seed=$(sed -n 's/^shadownic: seed \([0-9]*\) .*/\1/p' err)
	shadownic run --seed "$seed" "${random[@]}" | cmp - first
	SHADOWNIC_SEED=$seed shadownic run "${random[@]}" | cmp - first
	shadownic run --seed $((seed + 1)) "${random[@]}" >other
	expect_status 1 cmp first other
}

test_strict_reaches_the_device() {
	local death=(-- actor open qp inject:device-fatal send)
	expect_status 1 shadownic run "${death[@]}"
	expect_match err ibv_post_send
	expect_status 0 shadownic run --strict "${death[@]}"
	expect_status 0 env SHADOWNIC_STRICT=yes shadownic run "${death[@]}"
	expect_status 1 env SHADOWNIC_STRICT=0 shadownic run "${death[@]}"
}

# At a scale of 1 the retries would outlast the test by hours.
test_time_scale_shortens_the_wait_for_a_peer_that_is_gone() {
	local wait=(-- actor open orphan send poll)
	expect_output 'status 12' shadownic run --time-scale 0.000001 "${wait[@]}"
	expect_output 'status 12' env SHADOWNIC_TIME_SCALE=.000001 shadownic run "${wait[@]}"
}

test_expected_exit_needs_the_status_and_every_rule() {
	expect_status 0 shadownic run --expect-exit 3 --fault $refusal -- actor open pd exit:3
	expect_status 0 shadownic run --expect-exit 137 --fault kill -- actor open qp send poll
	expect_status 0 env SHADOWNIC_EXPECT_EXIT=nonzero shadownic run -- shadownic run -- false
	expect_refusal 'status was 4, not 3' shadownic run --expect-exit 3 -- actor exit:4
	expect_refusal 'should have failed' shadownic run --expect-exit nonzero -- true
	expect_refusal 'never fired' shadownic run --expect-exit 1 --fault $refusal -- false
	expect_status 127 shadownic run --expect-exit nonzero -- no-such-program
}

test_timeout_is_not_the_expected_failure() {
	local status=0
	shadownic run --expect-exit nonzero -- sh -c 'touch started; exec sleep 600' &
	eventually test -e started
	kill -TERM $!
	wait $! || status=$?
	((status == 143))
}

test_traffic_can_be_required() {
	expect_output '' shadownic run --require-traffic -- sh -c 'actor open qp recv send destroy; true'
	expect_refusal 'no work request was posted$' shadownic run --require-traffic -- actor open qp
	expect_refusal 'no process even opened' env SHADOWNIC_REQUIRE_TRAFFIC=1 shadownic run -- true
}

test_log_takes_our_messages_and_outlasts_a_change_of_directory() {
	mkdir 100%p
	cd 100%p || return
	expect_output ENOMEM shadownic run --log log --fault $refusal -- sh -c 'cd / && actor open pd'
	expect_output ENOMEM env SHADOWNIC_LOG=log shadownic run --fault $refusal -- actor open pd
	[[ $(grep -c 'fired on shadow0' log) == 2 && $(grep -c 'in all' log) == 2 ]]
}

test_log_can_be_named_for_its_process() {
	expect_status 0 shadownic run --log 'log.%p.%%' --fault $refusal -- actor open pd obey </dev/null
	expect_match "log.$(tail -n 1 out).%" "fired .*pid $(tail -n 1 out)"
}

test_bad_values_are_refused_in_options_and_variables() {
	local pair option variable
	for pair in seed=-1 time-scale=0 time-scale=fast expect-exit=256; do
		option=${pair%=*} variable=SHADOWNIC_${option//-/_}
		expect_refusal "--$option: .*'${pair#*=}'" shadownic run "--$pair" -- touch started
		expect_refusal "${variable^^}: " env "${variable^^}=${pair#*=}" shadownic run touch started
	done
	for variable in SHADOWNIC_STRICT SHADOWNIC_REQUIRE_TRAFFIC; do
		expect_refusal "$variable: .*'maybe'" env $variable=maybe shadownic run -- touch started
	done
	for option in --log --report; do
		expect_refusal 'no/file: No such file' shadownic run $option no/file -- touch started
		expect_refusal 'Is a directory' shadownic run $option . -- touch started
	done
	for option in --log --report --fabric; do
		expect_status 125 shadownic env --format plain $option $'./a\nPATH=b'
	done
	[[ ! -e started ]]
}

test_faults_lists_examples_that_are_accepted() {
	expect_status 0 shadownic faults
	sed -nE 's/^ {3,}([a-z-]+,.*)/\1/p' out >examples
	(($(wc -l <examples) >= 19))
	expect_status 0 shadownic env --faults examples
	expect_status 0 shadownic faults CQE_ERROR
	expect_match out 'retry-exceeded +IBV_WC_RETRY_EXC_ERR +12'
	expect_refusal "the nearest is 'drop'" shadownic faults dorp
}

test_faults_lists_only_the_keys_that_a_kind_takes() {
	local keys=(grep -oE '^  (verb|command|scope)=')
	expect_output $'  verb=\n  command=\n  scope=' "${keys[@]}" <(shadownic faults device-fatal)
	expect_output '  verb=' "${keys[@]}" <(shadownic faults kill)
	expect_output '  command=' "${keys[@]}" <(shadownic faults command-drop)
}

test_fault_of_the_host_shows_in_sysfs() {
	local states=(shadownic run --devices 2 -- cat /sys/class/infiniband/shadow{0,1}/ports/1/state)
	expect_output '' shadownic run --devices 2 -- shadownic inject port-down,scope=host,dev=shadow1
	expect_output $'4: ACTIVE\n1: DOWN' "${states[@]}"
	expect_output '' shadownic heal
	expect_output $'4: ACTIVE\n4: ACTIVE' "${states[@]}"
}
