#compdef headpond
# The table is written from the command's --help.

# Sets the caller's lists for the command that $1 names, or fails.
_headpond_table() {
  case $1 in
    # TABLE
    *) return 1 ;;
  esac
}

# zsh has its own `commands` and `options`, which _normal needs.
local command=headpond word
local -a subcommands options_here valued
local -i index
_headpond_table $command
for ((index = 2; index < CURRENT; index++)); do
  word=$words[index]
  if [[ $word == -- ]]; then
    shift $index words
    ((CURRENT -= index))
    _normal
    return
  elif ((${valued[(Ie)$word]})); then
    ((++index))
  elif _headpond_table "$command $word"; then
    command+=" $word"
  fi
done

if ((index > CURRENT)) || compset -P 1 '--*='; then
  _files
elif [[ $PREFIX == -* ]]; then
  _describe option options_here
elif (($#subcommands)); then
  _describe command subcommands
else
  _files
fi
