# The module in the official nginx image; docs/containers.md describes it.
# BASE is a Debian variant of that image, with nginx 1.27.4 or later.
ARG BASE=docker.io/library/nginx:1.30

# Only this stage knows where nginx's source comes from.
FROM ${BASE} AS source
COPY docker/fetch-nginx.sh /
# Those who sign nginx's releases, as https://nginx.org/en/pgp_keys.html lists them.
ARG SIGNERS="arut:43387825DDB1BB97EC36BA5D007C8D7C15D87369 \
    pluknet:D6786CE303D9A9022998DC6CC8464D549AF75C0A \
    sb:7338973069ED3F443F4D37DFA64FD5B17ADB39A8 \
    thresh:13C82A63B603576156E30A4EA0EA981B66B0D967"
RUN if [ -d /usr/share/nginx/src ]; then \
        cp -a /usr/share/nginx/src /nginx; \
    else \
        apt-get update && apt-get install -y --no-install-recommends gpg gpgv && \
        /fetch-nginx.sh https://nginx.org "$NGINX_VERSION" /nginx $SIGNERS; \
    fi

FROM source AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
        gcc libc6-dev make libcjose-dev libhiredis-dev libjansson-dev libpcre2-dev libssl-dev zlib1g-dev
WORKDIR /module
COPY Makefile config config.make ./
COPY scripts scripts
COPY src src
RUN make -j"$(nproc)" NGINX_SRC=/nginx MCP_AUTH=yes && strip build/*.so && \
    dpkg -S $(realpath /usr/lib/*/libcjose.so /usr/lib/*/libhiredis.so /usr/lib/*/libjansson.so) | \
        cut -d : -f 1 > libraries

FROM ${BASE}
COPY --from=build /module/libraries /usr/share/nginx/mcp-libraries
RUN apt-get update && \
    xargs apt-get install -y --no-install-recommends ca-certificates < /usr/share/nginx/mcp-libraries && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build /module/build/*.so /usr/lib/nginx/modules/
COPY conf/mcp_params docker/nginx.conf /etc/nginx/
COPY docker/mcp.conf.template /etc/nginx/templates/
COPY docker/18-mcp.envsh /docker-entrypoint.d/

ENV NGINX_ENTRYPOINT_LOCAL_RESOLVERS=1 \
    NGINX_ENVSUBST_FILTER=^MCP_ \
    NGINX_ENVSUBST_OUTPUT_DIR=/tmp/conf.d \
    MCP_RECOVER=notify \
    MCP_LISTEN=8080 \
    MCP_PRIVATE_LISTEN=8081

# The base image's "nginx", as a number so that Kubernetes can see that it is not root.
USER 101:101
EXPOSE 8080 8081
STOPSIGNAL SIGQUIT
HEALTHCHECK --interval=10s --timeout=3s \
    CMD at=$(printf %s "$MCP_PRIVATE_LISTEN" | tr -d "\"'[:space:]"); \
        case $at in *:*) ;; *) at=127.0.0.1:$at ;; esac; \
        curl -gfsS --noproxy '*' "http://$at/healthz"
