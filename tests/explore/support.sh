# shellcheck shell=bash
# What explore's tests share. Each call leaves the summary in `text` and the JSON in result.json.

# shellcheck disable=SC2034 # for the tests
examples=$TEST_BUILD/lib/shadownic
exec </dev/null

# explore STATUS [OPTION]... -- COMMAND...: with one kind of fault, to be quick.
explore() {
	expect_status "$1" shadownic explore --timeout 300ms --kinds "${kinds:-qp-fatal}" --json result.json "${@:2}"
	cp out text
}

# try STATUS [OPTION]... -- COMMAND...: with one rule, to be quicker still.
try() { explore "$1" --timeout 150ms --replay "${rule:-qp-fatal}" "${@:2}"; }

result_is() { expect_output "$1" jq -cr "$2" result.json; }
