"""From the options of a submit to the jobs that are sent."""
