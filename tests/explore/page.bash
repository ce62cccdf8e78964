# explore --html: the page, and the timelines on it.

# shellcheck source=tests/explore/support.sh disable=SC2154 # tests/shell-test sets $tests
source "$tests/explore/support.sh"

crasher=$examples/stale_completion

# Leaves the first finding's timeline in `rows`, as "kind: text" lines.
read_rows() { jq -r '.findings[0].timeline.rows[] | "\(.kind): \(.text)"' result.json >rows; }

# rows_are PATTERN...: they come in this order, among others.
rows_are() {
	local pattern rest
	read_rows
	rest=$(<rows)
	for pattern; do
		grep -qE "^$pattern" <<<"$rest" || fail "no '$pattern' in its place:"$'\n'"$(<rows)"
		rest=$(sed -E "0,/^$pattern/d" <<<"$rest")
	done
}

need_chromium() { command -v chromium >/dev/null || skip "needs 'scripts/packages browser'"; }

test_a_race_shows_in_two_processes() {
	kinds=pause explore 1 --html page.html --site await_completion -- "$examples/missed_wakeup"
	rows_are 'fault: pause of 20 ms before ibv_req_notify_cq' 'event: arms CQ ., which already holds' \
		'finding: missed_wakeup is blocked'
	expect_match rows '^lost: posts a'
	result_is true '.places > 0'
	result_is '[false,true,false,true]' '[.findings[0].timeline.lanes[].queue != null]'
	result_is true '.findings[0].timeline.lanes | .[1].queue == "QP \(.[3].peer_qp)"'
	expect_match page.html '<h1>1 finding</h1>'
	expect_match page.html '<b>ibv_req_notify_cq</b>.*class="failed".*href="#finding-1"'
}

test_only_the_replay_for_a_page_records_steps() {
	# shellcheck disable=SC2016 # for the inner shell
	local command=(sh -c 'echo "${SHADOWNIC_TIMELINE-0}" >>seen; exec "$0"' "$crasher")
	try 1 -- "${command[@]}"
	result_is null '.findings[0].timeline'
	expect_output 0 sort -u seen
	try 1 --html page.html -- "${command[@]}"
	expect_output 1 grep -c 1 seen
}

test_wrs_that_a_reset_discards_never_came_back() {
	rule=qp-fatal,verb=ibv_post_recv,after=1 try 1 --html page.html -- "$examples/reset_and_wait"
	rows_are 'fault: qp-fatal' 'error: enters ERR' 'state: discards' 'finding: '
	expect_match rows '^lost: posts a SEND'
}

test_a_receive_of_an_srq_never_came_back() {
	rule=cqe-error,status=retry-exceeded,after=1 try 1 --html page.html -- eventful srq
	rows_are 'completion: completes a receive, wr_id 1$' 'lost: posts a receive, wr_id 2$' \
		'fault: cqe-error' 'error: .* for a send, wr_id 12$' 'end: 1 receive outstanding'
	expect_output 1 grep -c ^lost rows
	result_is SRQ '.findings[0].timeline | .lanes[.rows[] | select(.kind == "lost").lane].queue[:3]'
}

test_the_fault_outlasts_the_ring_of_steps() {
	rule=cqe-error,status=retry-exceeded,after=150 try 1 --timeout 2s --html page.html -- eventful long
	rows_are 'gap: [0-9]+ other' 'completion: ' 'fault: cqe-error' 'error: RETRY_EXC_ERR' \
		'gap: [0-9]{4,} other' 'post: posts a SEND, wr_id 5000' 'finding: eventful dies of SIGSEGV'
	result_is '[0,true]' '.findings[0].timeline.rows | [(map(select(.kind == "lost")) | length), length < 60]'
}

test_a_finding_that_counts_at_once_is_replayed_for_its_timeline() {
	rule=none try 1 --html page.html -- field_small_cq
	rows_are 'state: enters RTS' 'finding: CQ . is too small'
	rule=none try 1 --html page.html --profile connectx -- field_first_gid
	rows_are 'finding: GID 0' 'error: RETRY_EXC_ERR' 'end: exits with status 1'
}

test_a_state_file_keeps_the_timelines() {
	explore 1 --html page.html --state state --site post_send -- "$crasher"
	mv result.json first.json
	jq '.finished = false' state >edited
	jq '.findings[0].timeline.rows[0].lane = 99' edited >damaged
	explore 1 --html page.html --state edited --site post_send -- "$crasher"
	expect_match err 'carrying on'
	result_is "$(jq -c '.findings[0].timeline' first.json)" '.findings[0].timeline // "none"'
	expect_match page.html 'class="timeline"'
	explore 1 --html page.html --state damaged --site post_send -- "$crasher"
	expect_match page.html 'None was recorded'
}

test_the_page_opens_with_each_verdict() {
	try 1 --html page.html -- "$crasher"
	mv result.json known
	try 0 --html page.html --known known -- "$crasher"
	expect_match page.html '<h1>No findings, besides 1 known</h1>'
	try 2 --html page.html -- sh -c 'echo "<why>"; exit 1'
	expect_match page.html '<h1>Cannot explore</h1>'
	expect_match page.html '^&#60;why&#62;$'
	expect_refusal 'cannot write absent/page.html' shadownic explore --html absent/page.html -- true
}

test_the_map_shows_what_survived_and_what_was_not_reached() {
	explore 0 --html page.html --site post_send -- "${crasher}_fixed"
	expect_match page.html '<b>ibv_post_send</b>.*<td class="survived" title="qp-fatal: [0-9] survived"'
	# shellcheck disable=SC2016 # for the inner shell
	explore 130 --html page.html -- sh -c \
		'[ -z "$SHADOWNIC_FAULT" ] || { kill -INT "$(cut -d " " -f 4 /proc/$PPID/stat)"; sleep 5; }; exec "$0"' "$crasher"
	expect_match page.html '<h1>Stopped with no findings</h1>'
	expect_match page.html '<td class="unreached" title="qp-fatal: [0-9] untried"'
	! grep -q '<td class="survived"' page.html || fail "something survived"
}

markup="</textarea></pre></title>\"'><script>document.title=1</script><img src=x onerror=1>&amp;%s%n"

# Builds a program that has markup in its name, and in the name and the lines of its source.
build_marked_up_program() {
	program="./\"><img src=x onerror=1>"
	{
		printf '\xef\xbb\xbf#include "common.h"\r\n'
		printf 'static int crash(int *p) { return *p; } /* %s */\r\n' "$markup"
		printf 'static int try(struct pair *p) { return pair_exchange(p) ? crash(0) : 0; }\r\n'
		printf 'int main(void) { struct pair p; puts(getenv("SAY")); fflush(0); /* \xff\x1b */\r\n'
		printf 'return pair_open(&p) || try(&p); }'
	} >"$program.c"
	cc -g -I "$tests/../examples" -o "$program" "$program.c" "$tests/../examples/common.c" -libverbs
}

test_any_bytes_stay_text() {
	build_marked_up_program
	SAY=$'\e[31m\r\xff\xe2\x80\xae'$markup try 1 --html page.html -- "$program" "$markup" $'\e'
	iconv -f UTF-8 -t UTF-8 page.html >/dev/null
	! grep -E $'<script|<img|\e|\r|\xe2\x80\xae|\xef\xbb\xbf' page.html || fail "that is not text"
	expect_match page.html $'^&#9243;\\[31m&#9229;\xef\xbf\xbd\\[U\\+202E\\]&#60;/textarea'
	expect_match page.html '<mark data-line="2">static int crash.*&#60;script&#62;.*%s%n \*/$'
	expect_match page.html 'This line has control characters'
}

test_in_a_browser() {
	need_chromium
	build_marked_up_program
	SAY=$'\n'$markup try 1 --html page.html -- "$program" "$markup" "$(printf %0300d 0)"
	"$tests/explore/browser.py" check page.html result.json
}

test_long_a_page_of_ten_thousand_runs() {
	need_chromium
	# The page must have source lines, and this user may be unable to read those of the build.
	cc -g -O1 -I "$tests/../examples" -o eventful "$tests/explore/eventful.c" \
		"$tests/../examples/common.c" -libverbs
	expect_status 1 shadownic explore --jobs 2 --json result.json --html page.html -- ./eventful many
	result_is '[true,50,50]' '[.tried >= 10000, (.findings | length), (.findings | map(.timeline // empty) | length)]'
	"$tests/explore/browser.py" check page.html result.json
	echo "Milliseconds to open $(wc -c <page.html) bytes:" "$("$tests/explore/browser.py" time page.html | xargs)"
}
