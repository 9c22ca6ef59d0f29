"""The leader's job core, which does no I/O.

`state.State` is all of its data, and the other files are handlers over it, one for each thing
that can happen. The caller sets `state.now`, calls a handler, calls `turn.advance`, and then
carries out the effects: the orders in `state.outbox`, and the rows from `syncing.collect`.
"""
