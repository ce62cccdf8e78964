# shellcheck shell=bash
# One background server at a time, for the tests. Source this file, and call
# server_stop on exit.

server_pid=

is_listening() {
	if [[ $1 == rdma:* ]]; then
		[[ $(shadownic status) =~ listens:\ +[^\ ]*:${1#rdma:}, ]]
	else
		[[ -n $(ss --no-header --listening --tcp --numeric "sport = :$1") ]]
	fi
}

# server_start PORT COMMAND...: returns once the command listens on that TCP port. With rdma:PORT
# it is a port of rdma_cm, on the fabric of this shell.
server_start() {
	local port=$1 deadline=$((SECONDS + 30))
	shift
	"$@" &
	server_pid=$!
	until is_listening "$port"; do
		if ! kill -0 "$server_pid" 2>/dev/null || ((SECONDS > deadline)); then
			echo "The server never listened on port $port: $*" >&2
			return 1
		fi
		sleep 0.02
	done
}

# Waits for the server to end, and returns its exit status.
server_wait() {
	local pid=$server_pid
	server_pid=
	wait "$pid"
}

server_stop() {
	[[ -n $server_pid ]] || return 0
	kill -KILL "$server_pid" 2>/dev/null || true
	server_wait 2>/dev/null || true
}
