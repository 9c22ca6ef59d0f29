# Completion of nestor for bash. In ~/.bashrc: eval "$(nestor completion bash)"
_nestor() {
    local kind line
    COMPREPLY=()
    {
        read -r kind
        while IFS= read -r line; do COMPREPLY+=("${line%%$'\t'*}"); done
    } < <("${1/#\~/$HOME}" completion bash --line "${COMP_LINE:0:COMP_POINT}" --word "$2" \
        2>/dev/null </dev/null)
    case $kind in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
        commands)
            compopt -o filenames
            mapfile -t COMPREPLY < <(compgen -c -- "$2") ;;
    esac
    [[ ${COMPREPLY[0]} == *: ]] && compopt -o nospace
    return 0
}
complete -F _nestor nestor
