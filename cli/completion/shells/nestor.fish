# Completion of nestor for fish. In config.fish: nestor completion fish | source
function __nestor_complete
    set -l program (string replace -r '^~' $HOME -- (commandline -opc)[1])
    type -q -- $program; or return
    set -l word (commandline -ct)
    set -l lines ($program completion fish --line (commandline -cp | string collect) \
        2>/dev/null </dev/null)
    switch "$lines[1]"
        case files
            __fish_complete_path "$word"
        case folders
            __fish_complete_directories "$word"
        case commands
            __fish_complete_command
        case words
            string join \n -- $lines[2..]
    end
end
complete --command nestor --no-files --keep-order --arguments '(__nestor_complete)'
