// Runs nginx with three servers and six clients on the official TypeScript SDK, with no Redis.
// Every line that it prints is checked against what the servers and nginx recorded.
import assert from 'node:assert/strict';
import path from 'node:path';
import { Lab } from '../../t/lib/lab.js';
import { connect } from '../../t/lib/official.js';
import { gauges, METRICS } from '../../t/lib/prometheus.js';
import { repoPath, times, waitFor } from '../../t/lib/util.js';

const settings = (idleTimeout) => [
  'mcp_max_streams per_server=1;',
  `mcp_idle_timeout ${idleTimeout};`,
  'mcp_recover notify;',
  'mcp_queue 100;',
];

const heading = (text) => console.log(`\n${text}`);
const say = (text) => console.log(`   ${text}`);

async function start(lab) {
  const workers = await times(3, (i) => lab.typescript({ name: `worker-${'abc'[i]}` }));
  const edge = await lab.edge({
    servers: workers,
    upstream: settings('2s').join('\n    '),
    server: METRICS,
    pass: `proxy_pass http://workers; include "${repoPath('conf/mcp_params')}";`,
    log: ['mcp_queue_time', 'mcp_method'],
  });
  console.log(`nginx listens on ${edge.address}, in front of\n`);
  say('upstream workers {');
  workers.forEach(({ address, name }) => say(`    server ${address};  # ${name}`));
  ['mcp_affinity;', ...settings('2s')].forEach((line) => say(`    ${line}`));
  say('}');
  return { workers, edge };
}

async function showRouting(edge, workers) {
  heading('1. Each client stays on its worker. Who answered its five calls:');
  const clients = await times(6, () => connect(edge), 1);
  for (const [i, client] of clients.entries()) {
    const answers = await times(5, () => client.call('whoami'));
    const names = answers.map(({ server }) => server);
    say(`client ${i + 1}  ${names.join(' ')}`);
    assert.equal(new Set(names).size, 1);
    client.worker = workers.find(({ name }) => name === names[0]);
    client.backendId = answers[0].session;
  }
  return clients;
}

async function showStreamCap(edge, clients, workers) {
  heading('2. The stream cap holds. Every client listens, but a worker carries only one stream:');
  const listens = ({ fetch }) => fetch.requests.some((r) => r.method === 'GET' && r.status === 200);
  await waitFor(() => clients.every(listens), 'every client to listen');
  await waitFor(() => workers.every(({ ledger }) => ledger.streams().open), 'the streams');

  let held = 0;
  for (const { name, ledger } of workers) {
    const { open, peak } = ledger.streams();
    const listeners = clients.filter(({ worker }) => worker.name === name).length;
    say(`${name}  listeners ${listeners}, streams ${open}, most at once ${peak}`);
    assert.equal(peak, 1);
    held += open;
  }
  const parked = (await gauges(edge))('streams_parked');
  assert.equal(held + parked, clients.length);
  say(`${clients.length} streams are open; the workers hold ${held} and nginx parks ${parked}`);
}

async function showIdleTimeout(client) {
  heading('3. An abandoned session is deleted.');
  const { name, ledger } = client.worker;
  const left = Date.now();
  await client.close();
  say('client 6 leaves without a word');
  const { time } = await waitFor(() => ledger.deletes(client.backendId)[0], 'the DELETE');
  await waitFor(() => !ledger.live().includes(client.backendId), 'the session to close');
  say(`${((time - left) / 1000).toFixed(1)} s later ${name} got a DELETE from nginx`);
}

async function getNotice({ client }, name) {
  const { isError, content } = await client.callTool({ name, arguments: {} });
  assert.ok(isError);
  return content[0].text;
}

async function showRecovery(client) {
  heading('4. A worker dies. Its client carries on, and the model is told what is lost.');
  const { worker, transport } = client;
  const id = transport.sessionId;
  await client.call('use_env', { env: 'staging' });
  say('client 1 calls use_env staging');
  await worker.kill();
  say(`kill -9 ${worker.name}`);

  say('client 1 calls wipe, which would now mean production. It gets this tool result:');
  (await getNotice(client, 'wipe')).split(/(?<=\.) /).forEach((line) => say(`    ${line}`));

  await client.call('use_env', { env: 'staging' });
  const { server, wiped } = await client.call('wipe');
  assert.notEqual(server, worker.name);
  assert.deepEqual([wiped, transport.sessionId], ['staging', id]);
  say(`it calls both again with the same session id, and ${server} wipes ${wiped}`);
}

async function showQueue(edge, client, workers) {
  heading('5. The only worker left restarts, and a call waits for it.');
  const [lone, other] = workers.filter(({ alive }) => alive);
  await other.kill();
  await lone.stop();
  say(`${other.name} is killed too, and ${lone.name} stops`);

  const call = client.client.listTools();
  await waitFor(async () => (await gauges(edge))('queue_length') === 1, 'the call to be queued');
  say('client 1 asks for the list of tools, and nginx holds the call');
  await lone.start();
  assert.ok((await call).tools.length);
  const entry = await edge.logged(
    ({ mcp_queue_time, mcp_method }) => mcp_queue_time > 0 && mcp_method === 'tools/list',
  );
  assert.equal(entry.mcp_server, lone.address);
  say(`${lone.name} is back, and answers the call after ${entry.mcp_queue_time} s in the queue`);
}

async function stayUp(edge, workers) {
  await Promise.all(workers.filter(({ alive }) => !alive).map((worker) => worker.start()));
  await edge.reload({ upstream: settings('30m').join('\n    ') });
  heading(`Point your MCP client at ${edge.url} and call the tool "whoami".`);
  say(`configuration  ${path.join(edge.dir, 'nginx.conf')}`);
  say(`access log     ${path.join(edge.dir, 'access.log')}`);
  say('The idle timeout is now 30 minutes. Ctrl-C stops everything.');
  await edge.process.exited;
}

async function run(lab) {
  const { workers, edge } = await start(lab);
  const clients = await showRouting(edge, workers);
  await showStreamCap(edge, clients, workers);
  await showIdleTimeout(clients[5]);
  await showRecovery(clients[0]);
  await showQueue(edge, clients[0], workers);
  await Promise.all(clients.slice(0, 5).map((client) => client.close()));
  if (process.env.KEEP === '1') await stayUp(edge, workers);
}

const interrupted = new Promise((resolve) => {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => resolve());
});

const lab = new Lab();
const problems = [];
await Promise.race([run(lab), interrupted]).catch((error) => problems.push(error.message));
problems.push(...(await lab.stop()).map((fault) => `nginx logged a fault: ${fault}`));
if (problems.length) console.error(`\nThe demo failed: ${problems.join('\n')}\n${lab.logTails()}`);
lab.remove();
process.exit(problems.length ? 1 : 0);
