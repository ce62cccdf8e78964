# shellcheck shell=bash
# What the tests of unmodified programs share.
# shellcheck disable=SC2154 # tests/shell-test sets $run

# shellcheck source=tests/stock/perftest.sh
source "$tests/stock/perftest.sh"

# Under `make test-latest`, the newer programs and libraries come before the system's.
# shellcheck disable=SC2034 # for the files that source this
system_run=("${run[@]}")
if [[ -n ${TEST_RDMA_CORE-} ]]; then
	[[ -r $TEST_RDMA_CORE/lib ]] || fail "an ordinary user cannot read $TEST_RDMA_CORE"
	run=(env "PATH=$TEST_RDMA_CORE/bin:$PATH" "LD_LIBRARY_PATH=$TEST_RDMA_CORE/lib" "${run[@]}")
fi

# serve PORT COMMAND...
serve() {
	server_start "$1" "${run[@]}" -- "${@:2}" >server 2>&1 || fail "$(<server)"
}

# expect_traffic REPORT [N]: in that many processes, WRs have completed on our device.
expect_traffic() {
	expect_output true jq "[.processes[] | select(.sends.completed + .sends.silent +
		.receives.completed > 0)] | length >= ${2:-1}" "$1"
}

# Leaves what it printed in the file `client`.
client() {
	expect_status 0 timeout 60 "${run[@]}" --report client.json -- "$@"
	cat out err >client
	! grep ^shadownic: client server || fail "a healthy run should be silent"
	expect_traffic client.json
}

# Runs the client of the server that is up. Both must succeed.
connect() {
	client "$@"
	server_wait || fail "the server ended with status $?:"$'\n'"$(<server)"
}

# A correct program passes unchanged under --strict.
kindly_and_strictly() {
	"$@"
	echo "Again, with --strict"
	local run=("${run[@]}" --strict)
	"$@"
}
