// What 100 upstreams cost 16 workers and their Redis while no request comes.
import { initialize } from '../lib/client.js';
import { proxyPass } from '../lib/nginx-conf.js';
import { info } from '../lib/redis-topologies.js';
import { range, sleep, times } from '../lib/util.js';
import { measureEach, report } from './lib/crowd.js';
import { cpuTime } from './lib/rig.js';

const NAMES = range(100).map((i) => `u${i}`);
const WORKERS = 16;
const SETTLE = 5000;
const PERIOD = 10_000;

const site = (server) => (edge) => {
  const each = (text) => NAMES.map(text).join('\n');
  return `${each((name) => `upstream ${name} { server ${server.address}; mcp_affinity size=1m; }`)}
    server {
      ${edge.listen}
      ${each((name) => `location = /${name} { mcp ${name}; ${proxyPass(`http://${name}`)} }`)}
    }`;
};

async function rest(name, edge, redis) {
  await sleep(SETTLE);
  const programs = [edge, redis].filter(Boolean);
  const before = programs.map(cpuTime);
  await sleep(PERIOD);
  for (const [i, program] of programs.entries()) {
    const share = (cpuTime(program) - before[i]) / 10 / PERIOD;
    report(`${name}: CPU of ${i ? 'Redis' : 'nginx'}`, share, '% of a core');
  }
}

const upstreams = (withRedis) => async (lab) => {
  const name = withRedis ? 'Redis' : 'shared memory';
  const redis = withRedis && (await lab.redis());
  const config = site(await lab.scripted());
  const edge = await lab.edge({ redis: redis && redis.patient, workers: WORKERS, config });

  await rest(`${name}, no session`, edge, redis);
  await times(NAMES.length, (i) => initialize(edge, { path: `/${NAMES[i]}` }), 4);
  await rest(`${name}, a session in each upstream`, edge, redis);

  if (redis) {
    const each = ((await info(redis, 'connected_clients')) - 1) / WORKERS;
    report(`${name}: connections of each worker`, each, '', 2);
  }
};

await measureEach([upstreams(true), upstreams(false)]);
