# One file for every node of a cluster: each daemon finds itself in the list by its host name.
# Check it from any machine with: dcd --config cluster.yaml --node gpu01 --print-config

cluster:
  # The same on every node, and readable by the daemon's account alone.
  key_file: /etc/dcd/cluster.key
  port: 7440
  peer_timeout: 5s
  nodes:
    - gpu[01-64]
    # Names and addresses pair up in order. Within braces, a range needs quotes.
    - {name: "cpu[1-4]", address: "10.0.1.[11-14]"}
    - name: trainer
      address: trainer-ib.example.org
      port: 7439

network:
  devices: ["mlx5_0:1", "mlx5_1:1"]
  # Fail rather than run slowly over TCP.
  require_rdma: true
  # UCX trusts whoever reaches its ports: let only daemons do so, as dcd.nft shows.
  ports: 7441-7460
