# A remote engine, with every secret kept outside the chart.
existingSecret: own
docker:
  mode: remote
  remote: {host: "tcp://engine.example.com:2376", tlsSecret: engine-tls}
redis: {bundled: false, tlsSecret: redis-tls}
serve: {tokensSecret: tenants}
networkPolicy: {enabled: false}
