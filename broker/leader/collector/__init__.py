"""The one writer of each output file that would otherwise have several.

NFS has no atomic append, so writers on two hosts overwrite each other. Where the tasks of several
nodes or the elements of an array share a file, or a file is appended to, the launchers capture the
output as usual and the leader copies it. An attempt's end is recorded only after that.

An attempt's own file follows it as it runs. A file that elements share gets each one's output in
one piece, from its last attempt. Unless it is appended to, such a file is written anew whenever a
leader takes up its array, which drops what a crash, a retry or a correction has outdated.
"""
