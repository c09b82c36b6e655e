// Other ways to keep a session on its server, each against the same nginx's plain proxy_pass.
import { spawnSync } from 'node:child_process';
import { repoPath } from '../lib/util.js';
import { calls, compare, duel, openSessions, run } from './lib/rig.js';
import { startBackend, startHaproxy, startProxy, startRedis } from './lib/rig.js';

const { PEER_ROOT: root, PEER_BIN: bin, STICKY_NGINX: sticky = `${bin}/nginx` } = process.env;

function version(binary) {
  const { stdout, stderr } = spawnSync(binary, ['-v'], { encoding: 'utf8' });
  return /\d+\.\d+\.\d+/.exec(stdout + stderr)[0];
}

async function contest(lab, name, binary, startPeer) {
  const backend = await startBackend(lab);
  const pair = [await startProxy(lab, backend, { binary }), await startPeer(backend)];
  await Promise.all(pair.map((proxy) => openSessions(proxy, 10_000)));
  compare(name, await duel(pair, calls()));
}

async function startLua(lab, backend) {
  const redis = await startRedis(lab);
  const modules = ['ndk_http_module', 'ngx_http_lua_module'];
  const paths = [repoPath('t/bench/lua'), `${root}/usr/share/lua/5.1`];
  const router = "require('router')";
  const proxy = await startProxy(lab, backend, {
    binary: `${bin}/nginx`,
    main: modules.map((name) => `load_module ${root}/usr/lib/nginx/modules/${name}.so;`).join(''),
    top: `lua_package_path "${paths.map((dir) => `${dir}/?.lua`).join(';')}";`,
    upstream: `balancer_by_lua_block { ${router}.balance() }`,
    location: `access_by_lua_block { ${router}.access(${redis.port}, { ${backend.ports} }) }
      header_filter_by_lua_block { ${router}.learn(${redis.port}) }`,
  });
  return Object.assign(proxy, { redis });
}

await run({
  async sticky(lab) {
    const name = `nginx ${version(sticky)} sticky learn`;
    if (version(sticky).localeCompare('1.29.6', 'en', { numeric: true }) < 0) {
      console.log(`${name.padEnd(34)} skipped: set STICKY_NGINX to nginx 1.29.6 or later`);
      return;
    }
    const upstream = `sticky learn create=$upstream_http_mcp_session_id
      lookup=$http_mcp_session_id zone=sessions:16m timeout=30m;`;
    await contest(lab, name, sticky, (backend) =>
      startProxy(lab, backend, { binary: sticky, upstream }),
    );
  },
  haproxy: (lab) =>
    contest(lab, `HAProxy ${version(`${bin}/haproxy`)} stick table`, `${bin}/nginx`, (backend) =>
      startHaproxy(lab, backend),
    ),
  lua: (lab) =>
    contest(lab, 'Lua with a Redis lookup', `${bin}/nginx`, (backend) => startLua(lab, backend)),
});
