// The examples that keep processes few: a bridge's children, and a server that nobody uses.
import fs from 'node:fs';
import { BridgeBackend } from '../lib/bridge.js';
import { startExample } from '../lib/examples.js';
import {
  assert,
  connect,
  eventually,
  initialize,
  initializeRequest,
  repoPath,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { Prometheus } from '../lib/prometheus.js';
import { readText } from '../lib/util.js';

async function bridged(lab, changes) {
  const bridge = await lab.start(BridgeBackend, 'bridge', {});
  const edge = await startExample(lab, 'stdio-bridge', [bridge], changes);

  // A child's session is its pid.
  const children = () => bridge.ledger.opened().filter((pid) => fs.existsSync(`/proc/${pid}`));
  return { edge, children };
}

test('stdio-bridge: children stay under the cap, and an evicted client goes on', async (lab) => {
  const { edge, children } = await bridged(lab, { 'per_server=8': 'per_server=2' });
  const sessions = await times(3, () => initialize(edge), 1);
  await sessions[2].whoami();
  await eventually(() => children().length, 2);

  const { session } = await sessions[0].whoami();
  await waitFor(() => children().length === 2 && children().includes(session), 'another eviction');

  for (const [headers, status] of [
    [{ origin: 'https://page.example' }, 403],
    [{ host: 'rebound.example' }, 421],
  ]) {
    assert.equal((await request(edge, { body: initializeRequest(), headers })).status, status);
  }
});

test('stdio-bridge: the child of a client that only listens ends', async (lab) => {
  const { edge, children } = await bridged(lab, { 'timeout 5m': 'timeout 2s' });
  const client = await connect(edge);
  await waitFor(() => children().length === 1, 'the child');
  await eventually(children, []);
  assert.ok((await client.client.listTools()).tools.length);
});

test('scale-to-zero: a call starts the server, and no alert fires while it is off', async (lab) => {
  const read = (name) => readText(repoPath(`examples/scale-to-zero/${name}`));
  const server = await lab.typescript();
  const edge = await startExample(lab, 'scale-to-zero', [server], { 'timeout 5m': 'timeout 1s' });
  const rules = read('rules.yml').replaceAll('[10m]', '[4s]').replace('interval: 5s', '');
  const prometheus = await lab.start(Prometheus, 'prometheus', {
    edges: [{ address: new URL(edge.admin.url).host }],
    ruleFiles: [lab.file('rules.yml', rules)],
  });

  // The test is the scaler, with KEDA's query.
  const [, query] = /query: (.*)/.exec(read('keda.yaml'));
  const until = (query, wanted) =>
    waitFor(async () => (await prometheus.query(query))[0]?.value[1] === wanted, query, 60_000);

  const client = await connect(edge);
  await waitFor(() => server.ledger.deletes().length, 'the idle session to be deleted');
  await until(query, '0');
  await server.kill();
  await until('max_over_time(nginx_mcp_server_up[3s])', '0');
  await until(query, '0');
  assert.deepEqual(await prometheus.query('count_over_time(ALERTS[5m])'), []);

  // A demand that is not met is an outage.
  const call = client.call('whoami');
  await until(query, '1');
  await eventually(() => prometheus.firing(), ['McpNoServerAvailable']);
  await server.start();
  assert.equal((await call).server, server.name);
});
