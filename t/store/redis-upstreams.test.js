// Several upstreams on one Redis.
import { assert, initialize, proxyPass, test, times, waitFor } from '../lib/harness.js';
import { cluster, info } from '../lib/redis-topologies.js';

/** Upstreams by name, each with its own directives and served under /NAME. */
const site = (server, upstreams) => (edge) => {
  const each = (text) => Object.entries(upstreams).map(text).join('\n');
  return `${each(([name, own]) => `upstream ${name} { server ${server.address}; mcp_affinity; ${own} }`)}
    server {
      ${edge.listen}
      ${each(([name]) => `location /${name} { mcp ${name}; ${proxyPass(`http://${name}`)} }`)}
    }`;
};

const isUp = (edge, name) => edge.waitForLog(`mcp store "${name}" is up`);

async function storesSession(edge, redis, name) {
  await initialize(edge, { path: `/${name}` });
  await waitFor(async () => (await redis.keys(`*{${name}}:s:*`)).length, `a record of ${name}`);
}

test("upstreams share a worker's connection, and all sign off on it", async (lab) => {
  const [server, redis] = [await lab.scripted(), await lab.redis()];
  const config = site(server, { a: '', b: '', c: '' });
  const edge = await lab.edge({ redis: redis.patient, workers: 2, config });
  const clients = async () => (await info(redis, 'connected_clients')) - 1;
  const storeAll = () => times(3, (i) => storesSession(edge, redis, 'abc'[i]));

  await storeAll();
  await waitFor(async () => (await clients()) === 2, 'one connection for each worker');

  await redis.kill();
  await times(3, (i) => edge.waitForLog(`mcp store "${'abc'[i]}" is down`));
  await redis.start();
  await times(3, (i) => edge.waitForLog(`mcp store "${'abc'[i]}" is up`, 2));
  await storeAll();
  await waitFor(async () => (await clients()) === 2, 'one connection for each worker');

  assert.equal((await redis.keys('*:edges')).length, 3);
  await edge.stop();
  await waitFor(async () => (await redis.keys('*:edges')).length === 0, 'the edge to sign off');
});

test('an upstream with its own mcp_redis shares nothing', async (lab) => {
  const [server, common, own] = [await lab.scripted(), await lab.redis(), await lab.redis()];
  const config = site(server, { a: '', b: `mcp_redis ${own.patient};` });
  const edge = await lab.edge({ redis: common.patient, config });
  await storesSession(edge, common, 'a');
  await storesSession(edge, own, 'b');
  assert.deepEqual([await common.keys('*{b}*'), await own.keys('*{a}*')], [[], []]);
});

for (const [barred, allowed] of ['ab', 'ba']) {
  test(`an ACL that bars upstream ${barred} leaves ${allowed} its store`, async (lab) => {
    const [server, redis] = [await lab.scripted(), await lab.redis()];
    await redis.command('ACL', 'SETUSER', 'one', 'on', '>word', `~mcp:1:{${allowed}}:*`, '+@all');
    const url = `redis://one@${redis.address} password_file=${lab.file('password', 'word')}`;
    const edge = await lab.edge({
      redis: `${url} timeout=5s`,
      config: site(server, { a: '', b: '' }),
    });
    await edge.waitForLog(new RegExp(`mcp store "${barred}" is down: .*NOPERM`));
    await isUp(edge, allowed);
    await storesSession(edge, redis, allowed);
    assert.deepEqual(edge.errorLog(`mcp store "${allowed}" is down`), []);
  });
}

test('in a Cluster, each upstream reaches its own shard', async (lab) => {
  const [server, { nodes, owner, second }] = [await lab.scripted(), await cluster(lab)];
  const slot = await owner.command('CLUSTER', 'KEYSLOT', 'b');
  for (const node of [second, owner, nodes[2]]) {
    await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', second.id);
  }
  await second.command('CLUSTER', 'BUMPEPOCH');

  const config = site(server, { a: '', b: '' });
  const edge = await lab.edge({ redis: `${owner.url} timeout=5s`, config });
  await Promise.all([isUp(edge, 'a'), isUp(edge, 'b')]);
  await storesSession(edge, owner, 'a');
  await storesSession(edge, second, 'b');
  assert.deepEqual(edge.errorLog('is down'), []);
});

test('each idle worker has its turns under a coarse timer_resolution', async (lab) => {
  const [server, redis] = [await lab.scripted(), await lab.redis()];
  const edge = await lab.edge({
    redis: redis.patient,
    workers: 2,
    main: 'timer_resolution 200ms;',
    config: site(server, { a: 'mcp_max_streams per_client=5;' }),
  });
  await storesSession(edge, redis, 'a');

  const key = 'mcp:1:{a}:workers';
  for (let round = 0; round < 3; round++) {
    await redis.command('DEL', key);
    await waitFor(async () => (await redis.command('ZCARD', key)) === 2, 'both workers to beat');
  }
});
