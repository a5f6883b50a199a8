"""Where rows come from, and the checks that they pass on the way in."""
