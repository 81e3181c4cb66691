# Turns gonogo.service into gonogo@.service, which runs one station for each /etc/gonogo/NAME.toml.
s/^Description=.*/& %i/
s,/etc/gonogo/gonogo.toml,/etc/gonogo/%i.toml,
s/^\(State\|Runtime\)Directory=gonogo$/&-%i/
