# shellcheck shell=bash
# Completion for bash. It asks the command itself, so it is never out of date.

# _shadownic_listed HEADING ARG...: the first word of each line under that heading of the output.
_shadownic_listed() {
	"${COMP_WORDS[0]}" "${@:2}" 2>/dev/null | sed -n "/^$1/,/^[A-Z]/s/^  \([a-z][a-z0-9-]*\) .*/\1/p"
}

_shadownic_options() {
	"${COMP_WORDS[0]}" "${COMP_WORDS[@]:1:COMP_CWORD > 1}" --help 2>/dev/null | grep -o '^  --[a-z-]*'
}

_shadownic() {
	local word=$2 previous=$3 choices='' i

	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if declare -F _command_offset >/dev/null; then
			_command_offset $((i + 1))
		elif ((i + 1 == COMP_CWORD)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$word")
		fi
		return
	done
	case $previous in
	--fault | --kinds | --replay | inject | heal | faults) choices=$(_shadownic_listed 'A rule' faults) ;;
	--profile | profiles) choices=$(_shadownic_listed Profiles profiles) ;;
	--direct) choices='auto always never' ;;
	--format) choices='shell plain' ;;
	--link-layer) choices='ethernet infiniband' ;;
	esac
	if [[ $word == -* ]]; then
		choices=$(_shadownic_options)
	elif ((COMP_CWORD == 1)); then
		choices=$(_shadownic_listed Commands --help)
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _shadownic shadownic
