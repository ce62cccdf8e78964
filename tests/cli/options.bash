# Options, help, and what `env` prints.

test_help_and_version() {
	expect_status 0 shadownic --help
	expect_match out '^  run '
	expect_match out '^  env '
	expect_status 0 shadownic run --help
	expect_match out '^  --fault RULE'
	expect_status 0 shadownic env -h
	expect_match out '^  --format '
	expect_status 0 shadownic --version
	expect_match out '^shadownic [0-9]+\.[0-9]+\.[0-9]+$'
}

test_help_puts_a_few_options_first() {
	local command usual
	for command in run:--fault explore:--budget vm:--kernel; do
		shadownic "${command%:*}" --help | sed -n '/^Options:/,/^More options:/p' >usual
		expect_match usual "^  ${command#*:} "
		usual=$(grep -c '^  --' usual)
		((usual <= 6)) || fail "${command%:*} has $usual"
	done
}

test_misuse_is_named() {
	expect_refusal 'no command' shadownic
	expect_refusal "unknown command 'rnu'; the nearest is 'run'" shadownic rnu
	expect_refusal 'no program' shadownic run --
	expect_refusal "unknown option '--fualt'; the nearest is '--fault'" shadownic run --fualt x true
	expect_refusal '--fabric: .* missing' shadownic run --fabric -- true
	expect_refusal '--fault: .* missing' shadownic run --fault
	expect_refusal '--help: .* no value' shadownic run --help=me
	expect_refusal '--format is not an option' shadownic run --format plain -- true
	expect_refusal "nearest is 'plain'" shadownic env --format plane
	expect_refusal "not 'true'" shadownic env true
}

test_abbreviated_options_are_refused() {
	expect_refusal "unknown option '--stric'; the nearest is '--strict'" shadownic run --stric true
	expect_refusal "unknown option '--fabri'" shadownic run --fabri=job true
	expect_refusal "unknown option '--fabri'" shadownic run --fabri
	expect_refusal "unknown option '--fa'" shadownic run --fa job true
	expect_refusal "unknown option '-help'" shadownic run -help
	expect_refusal "the nearest is '--time-scale'" shadownic run --time_scale 1 true
}

test_options_may_follow_the_operands_of_other_commands() {
	expect_status 0 env POSIXLY_CORRECT=1 shadownic faults cqe-error --help
	expect_match out '^Usage: shadownic faults'
	expect_refusal "unexpected '--help'" shadownic faults cqe-error -- --help
}

test_bad_settings_are_refused_before_the_program_starts() {
	expect_refusal "'afetr'; the nearest is 'after'" \
		shadownic run --fault device-fatal,afetr=3 -- touch started
	expect_refusal 'empty' shadownic run --fault ' ' -- touch started
	expect_refusal "1 to 16, not '17'" shadownic run --devices 17 -- touch started
	expect_refusal "addr 'nowhere'" shadownic run --device a,addr=nowhere -- touch started
	expect_refusal "fabric name 'a b'" shadownic run --fabric 'a b' -- touch started
	expect_refusal 'SHADOWNIC_FAULT: ' env SHADOWNIC_FAULT=x shadownic run -- touch started
	expect_refusal 'SHADOWNIC_DEVICES' env SHADOWNIC_DEVICES=x shadownic run -- touch started
	[[ ! -e started ]]
}

test_options_end_at_the_program() {
	expect_output '--help --devices' shadownic run --devices=2 printf '%s %s' --help --devices
}

test_env_prints_the_settings() {
	expect_output "LD_PRELOAD=$TEST_BUILD/lib/libshadownic.so
ASAN_OPTIONS=verify_asan_link_order=0
SHADOWNIC_DEVICES=2
SHADOWNIC_DEVICE=a;b,netdev=eth1
SHADOWNIC_FAULT=device-fatal,at=2s;device-fatal,after=3
SHADOWNIC_RUN_STATS=$PWD/here/job
SHADOWNIC_FABRIC=$PWD/here
SHADOWNIC_SEED=7
SHADOWNIC_STRICT=1
SHADOWNIC_TIME_SCALE=0.5
SHADOWNIC_LOG=$PWD/log.%p" \
		shadownic env --format plain --seed 7 --strict --time-scale 0.5 --log log.%p \
		--fabric ./here --devices 2 --device a --device b,netdev=eth1 \
		--fault 'Device_Fatal, at = 2000 ms' --fault device-fatal,after=3
}

test_env_is_safe_to_eval() {
	local folder="$PWD/it's \$(touch hurt) \"odd\""
	eval "$(shadownic env --fabric "$folder" --device mlx5_0)"
	[[ $SHADOWNIC_FABRIC == "$folder" && ! -e hurt ]]
	expect_output mlx5_0 ls /sys/class/infiniband
	eval "$(shadownic env --devices 1)"
	expect_output shadow0 ls /sys/class/infiniband
}

test_env_fails_if_its_output_is_lost() {
	expect_refusal 'cannot write' sh -c 'shadownic env >/dev/full'
}

test_existing_preload_is_kept_and_ours_is_there_once() {
	expect_output "libutil.so.1:libdl.so.2:$TEST_BUILD/lib/libshadownic.so" \
		env ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD='libutil.so.1 libdl.so.2' \
		shadownic run -- shadownic run -- printenv LD_PRELOAD
}

test_library_is_found_beside_the_command() {
	local prefix="$PWD/my tools:1"
	mkdir -p "$prefix/bin" "$prefix/lib"
	cp "$TEST_BUILD/bin/shadownic" "$prefix/bin"
	ln -s "$prefix/bin/shadownic" link
	expect_refusal "$prefix/lib/libshadownic.so" ./link run -- true
	cp "$TEST_BUILD/lib/libshadownic.so" "$prefix/lib"
	expect_output shadow0 ./link run -- ls /sys/class/infiniband
	expect_status 0 ./link run -- cat /proc/self/maps
	expect_match out "$prefix/lib/libshadownic.so"
}

test_nested_run_inherits() {
	expect_output $'job\n3' shadownic run --fabric job --devices 3 -- \
		shadownic run -- printenv SHADOWNIC_FABRIC SHADOWNIC_DEVICES
	expect_output own shadownic run --devices 3 -- \
		shadownic run --device own -- ls /sys/class/infiniband
}
