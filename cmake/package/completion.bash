# Completion for headpond. The table is written from the command's --help.
# shellcheck shell=bash

# Sets the caller's lists for the command that $1 names, or fails.
_headpond_table() {
  case $1 in
    # TABLE
    *) return 1 ;;
  esac
}

_headpond() {
  local command=headpond commands='' options='' valued='' current=${COMP_WORDS[COMP_CWORD]} index word
  COMPREPLY=()
  _headpond_table "$command"
  for ((index = 1; index < COMP_CWORD; index++)); do
    word=${COMP_WORDS[index]}
    if [[ $word == -- ]]; then
      if declare -F _command_offset >/dev/null; then
        _command_offset $((index + 1))
      elif ((index + 1 == COMP_CWORD)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$current")
      fi
      return
    elif [[ " $valued " == *" $word "* ]]; then
      [[ ${COMP_WORDS[++index]} != = ]] || ((++index))
    elif _headpond_table "$command $word"; then
      command+=" $word"
    fi
  done
  # An option's value, like any word that has no match, is left to the shell's file names.
  ((index == COMP_CWORD)) || return 0
  [[ $current != -* ]] || commands=$options
  mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$current")
}

complete -o default -F _headpond headpond
