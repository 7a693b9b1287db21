# Bash completion for h5writerctl and h5writerd. It reads their --help, so it cannot fall behind.
# shellcheck shell=bash

_h5writerd_complete() {
    local program=$1 word=$2 previous=$3 command='' commands typed help
    commands=$("$program" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]\+\) .*/\1/p')
    for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -z $command && $'\n'$commands$'\n' == *$'\n'"$typed"$'\n'* ]]; then
            command=$typed
        fi
    done
    help=$("$program" ${command:+"$command"} --help 2>/dev/null | grep '^  --')

    # With no reply, bash offers file names.
    COMPREPLY=()
    if [[ $previous == = || ($previous == --* && $help == *"$previous "[A-Z]*) ]]; then
        return
    elif [[ $word == -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$(grep -oe '--[a-z-]\+' <<<"$help" | sort -u)" -- "$word")
    elif [[ -z $command ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
    fi
}

complete -o default -F _h5writerd_complete h5writerctl h5writerd
