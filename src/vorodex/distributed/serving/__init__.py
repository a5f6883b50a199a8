"""An index whose shards are Ray actors."""
