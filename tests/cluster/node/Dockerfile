# A Kubernetes cluster of one node. scripts/build-test-images adds bin/ to this folder's files.
FROM refit-base:test
RUN apt-get update \
    && apt-get install --yes --no-install-recommends catatonit conntrack containerd containernetworking-plugins \
        curl iproute2 iptables mount openssl runc \
    && rm -rf /var/lib/apt/lists/*
COPY bin /usr/local/bin
COPY etc /etc/cluster
COPY start /usr/local/bin/
ENV KUBECONFIG=/etc/cluster/kubeconfig
