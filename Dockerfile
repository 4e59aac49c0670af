# Untested: no check of this project builds or runs this image.
#
#   docker build -t closcast .
#   docker run --rm -it --privileged closcast demo
#
# A lab makes namespaces, mounts /proc and opens /dev/net/tun, which is why it needs --privileged.
# The offline commands need no flags.
FROM debian:12-slim
COPY . /opt/closcast
RUN /opt/closcast/run demo --help && rm -rf /var/lib/apt/lists/* /root/.cache
WORKDIR /data
# A volume here keeps the daemon's state.
ENV XDG_STATE_HOME=/data
ENTRYPOINT ["/opt/closcast/run"]
CMD ["demo"]
