#compdef nestor
# Completion of nestor for zsh. In ~/.zshrc, after compinit: eval "$(nestor completion zsh)"
_nestor() {
    local line
    local -a lines candidates
    lines=("${(@f)$(${~${(Q)words[1]}} completion zsh --line "${words[1,CURRENT-1]} $PREFIX" \
        2>/dev/null </dev/null)}")
    for line in "${(@)lines[2,-1]}"; do
        candidates+=("${${line%%$'\t'*}//:/\\:}:${${line#*$'\t'}//\\/\\\\}")
    done
    case $lines[1] in
        files) compset -P '--[^=]##='; _files ;;
        folders) compset -P '--[^=]##='; _files -/ ;;
        commands) _alternative 'commands:command:_command_names -e' 'files:file:_files' ;;
        *) candidates=("${(@)candidates%:}"); _describe -V nestor candidates ;;
    esac
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _nestor "$@"; else compdef _nestor nestor; fi
