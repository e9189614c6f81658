complete -o default -C sandq sandq
