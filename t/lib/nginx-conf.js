import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { searchPath } from './process.js';
import { repoPath } from './util.js';

const { env } = process;

export const nginxBinary = env.MCP_NGINX?.includes('/')
  ? path.resolve(env.MCP_NGINX)
  : env.MCP_NGINX || 'nginx';

const modulePath = env.MCP_MODULE ?? repoPath('build/ngx_http_mcp_module.so');

/** Empty for a static build. */
export const loadModule = modulePath && `load_module "${path.resolve(modulePath)}";`;

export const loadAuthModule = loadModule.replace(/_module\.so";$/, '_auth$&');

/** The commits that t/setup-released.sh builds. `released: true` means the last. */
export const FIRST_RELEASE = '31fd7ee';
export const LAST_RELEASE = 'ea0e841';

const releasedModule = (commit) =>
  repoPath(
    `build/released/${commit === true ? LAST_RELEASE : commit}/build/ngx_http_mcp_module.so`,
  );

/** The options of a test with a `released` edge. */
export const needsReleased = {
  skip:
    ![FIRST_RELEASE, LAST_RELEASE].map(releasedModule).every(fs.existsSync) &&
    'needs the releases, which git does not have',
};

/** t/leak-check looks for leaks before the exit. A module repeats symbols of the binary. */
export const nginxEnv = {
  PATH: searchPath,
  ASAN_OPTIONS: `leak_check_at_exit=0:detect_odr_violation=0:${env.ASAN_OPTIONS ?? ''}`,
  LSAN_OPTIONS: 'print_suppressions=0',
  UBSAN_OPTIONS: `print_stacktrace=1:${env.UBSAN_OPTIONS ?? ''}`,
  ...(env.MCP_NGINX_PRELOAD && { LD_PRELOAD: env.MCP_NGINX_PRELOAD }),
};

let build;

/** What `nginx -V` prints. */
function nginxBuild() {
  if (!build) {
    const result = spawnSync(nginxBinary, ['-V'], { env: { ...env, ...nginxEnv } });
    if (result.error) throw new Error(`cannot run "${nginxBinary}": install it or set MCP_NGINX`);
    build = String(result.stderr);
  }
  return build;
}

export function nginxAtLeast(wanted) {
  const [, version] = /\/(\d+\.\d+\.\d+)/.exec(nginxBuild());
  return version.localeCompare(wanted, 'en', { numeric: true }) >= 0;
}

/** The options of a test of something that older releases of nginx lack. */
export const needsNginx = (wanted) => ({ skip: !nginxAtLeast(wanted) && `needs nginx ${wanted}` });

/** The options of a test that needs an nginx with this among its configure arguments. */
export const needsBuild = (text) => ({
  skip: !nginxBuild().includes(text) && `needs an nginx built with ${text}`,
});

const NGINX_VARIABLES = `status request_method request_uri server_protocol remote_addr pid msec
  upstream_addr upstream_status http_x_request_tag`.split(/\s+/);

const MODULE_VARIABLES = ['mcp_outcome', 'mcp_session', 'mcp_server'];

function logFormat({ plain, log = [] }) {
  const names = [...NGINX_VARIABLES, ...(plain ? [] : MODULE_VARIABLES), ...log];
  return `{${names.map((name) => `"${name}":"$${name}"`).join(',')}}`;
}

/** The `listen` directives of an edge. Without reuseport, one worker would take nearly all. */
export function listenDirectives({ port, http2Port, options: { workers = 1, tls } }) {
  const flags = `${workers > 1 ? ' reuseport' : ''}${tls ? ' ssl' : ''}`;
  return `listen 127.0.0.1:${port}${flags};
    listen 127.0.0.1:${http2Port}${flags}${nginxAtLeast('1.25.1') ? '; http2 on' : ' http2'};
    ${tls ? `ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key};` : ''}`;
}

export const proxyPass = (url = 'http://workers') => `proxy_pass ${url};
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header Host $http_host;`;

function standardSite(edge) {
  const { servers, plain, balancer = '', affinity = '', upstream = '' } = edge.options;
  const { keepalive = 32, server = '', location = '', pass = proxyPass() } = edge.options;
  return `upstream workers {
    ${balancer}
    ${servers.map((entry) => `server ${entry.address ?? entry};`).join('\n    ')}
    ${plain ? '' : `mcp_affinity ${affinity};`}
    ${upstream}
    ${keepalive ? `keepalive ${keepalive};` : ''}
    ${servers.some((entry) => entry.closesIdle) ? 'keepalive_timeout 1s;' : ''}
  }
  server {
    ${edge.listen}
    ${server}
    location /mcp {
      ${plain ? '' : 'mcp workers;'}
      ${location}
      ${pass}
    }
  }`;
}

function storeDirectives({ lab, options: { redis, secrets } }) {
  const files = secrets ?? (redis ? [lab.secret()] : []);
  return [
    ...(redis ? [`mcp_redis ${redis.url ?? redis};`] : []),
    ...files.map((file) => `mcp_secret_file ${file};`),
  ].join('\n  ');
}

export function nginxConf(edge) {
  const { workers = 1, connections = 2048, main = '', http = '', plain } = edge.options;
  const { config = standardSite } = edge.options;
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  const { released } = edge.options;
  const load = released ? `load_module "${releasedModule(released)}";` : loadModule;
  return `${plain ? '' : load} ${edge.options.auth ? loadAuthModule : ''}
${process.getuid() === 0 ? 'user root;' : ''}
daemon off;
pid nginx.pid;
error_log ${edge.log} ${env.MCP_LOG_LEVEL || 'info'};
worker_processes ${workers};
worker_rlimit_nofile ${Math.max(2 * connections, 1024)};
env ASAN_OPTIONS;
env LSAN_OPTIONS;
env UBSAN_OPTIONS;
${main}
events {
  worker_connections ${connections};
}
http {
  ${temporary.map((name) => `${name}_temp_path ${name}_temp;`).join('\n  ')}
  log_format json escape=json '${logFormat(edge.options)}';
  access_log access.log json;
  ${storeDirectives(edge)}
  ${http}
  ${config(edge)}
}
`;
}
