// The module and other ways to keep a session on its server, all loaded at the same moment.
// Each is compared with plain proxy_pass, in the same nginx where it has one.
import { spawnSync } from 'node:child_process';
import { repoPath } from '../lib/util.js';
import { requireRouted } from './lib/match.js';
import { calls, compare, duel, openSessions, run } from './lib/rig.js';
import { startBackend, startHaproxy, startModule, startProxy, startRedis } from './lib/rig.js';

const { PEER_ROOT: root, PEER_BIN: bin, STICKY_NGINX: sticky = `${bin}/nginx` } = process.env;

function version(binary) {
  const { stdout, stderr } = spawnSync(binary, ['-v'], { encoding: 'utf8' });
  return /\d+\.\d+\.\d+/.exec(stdout + stderr)[0];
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

const STICKY = `sticky learn create=$upstream_http_mcp_session_id
  lookup=$http_mcp_session_id zone=sessions:16m timeout=30m;`;

await run({
  async peers(lab) {
    const backend = await startBackend(lab);
    const start = (options) => startProxy(lab, backend, options);
    const plain = await start();
    const edge = await startModule(lab, backend, { redis: await startRedis(lab) });
    const pairs = {
      'the module': [plain, edge],
      [`HAProxy ${version(`${bin}/haproxy`)} stick table`]: [
        plain,
        await startHaproxy(lab, backend),
      ],
      'Lua with a Redis lookup': [
        await start({ binary: `${bin}/nginx` }),
        await startLua(lab, backend),
      ],
    };

    const learns = `nginx ${version(sticky)} sticky learn`;
    if (version(sticky).localeCompare('1.29.6', 'en', { numeric: true }) < 0) {
      console.log(`${learns.padEnd(34)} skipped: set STICKY_NGINX to nginx 1.29.6 or later`);
    } else {
      pairs[learns] = [
        await start({ binary: sticky }),
        await start({ binary: sticky, upstream: STICKY }),
      ];
    }

    const proxies = [...new Set(Object.values(pairs).flat())];
    await Promise.all(proxies.map((proxy) => openSessions(proxy, 10_000)));
    const rounds = await duel(proxies, calls());
    await requireRouted(edge);
    for (const [name, pair] of Object.entries(pairs)) {
      compare(
        name,
        rounds.map((round) => pair.map((proxy) => round[proxies.indexOf(proxy)])),
      );
    }
  },
});
