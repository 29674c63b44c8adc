# Added to the suite's client: after a command whose reply is not awaited, other connections wait their turn.
set ::head_start_ms 100
set ::unanswered {none 0}

proc stagger {call operation} {
    lassign $call _ id method
    lassign $::unanswered sender due
    if {[info commands ::redis::__method__$method] ne {}} {
        if {$method eq "read" && $id eq $sender} {
            set ::unanswered {none 0}
        }
        return
    }
    if {$id ne $sender} {
        after [expr {max(0, $due - [clock milliseconds])}]
    }
    if {$::redis::deferred($id)} {
        set ::unanswered [list $id [expr {[clock milliseconds] + $::head_start_ms}]]
    }
}

trace add execution ::redis::__dispatch__raw__ enter stagger
