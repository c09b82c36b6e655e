// What clients invent leaves the metrics bounded.
import http from 'node:http';
import { adminEdges } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import { assert, request, rpc, test, times, toolCall } from '../lib/harness.js';
import { promtool, scrape } from '../lib/prometheus.js';

test('1,000 invented names and methods leave the real tools counted', async (lab) => {
  const real = await lab.typescript({ sdk: 2 });
  const agent = new http.Agent({ keepAlive: true });
  lab.closeFirst(() => agent.destroy());

  // The worst that a server can do is to accept them all.
  const lenient = await lab.scripted((x) => x.result({ isError: x.message.id % 2 === 0 }));
  const [edge] = await adminEdges(lab, 1, { servers: [lenient], upstream: 'mcp_call_metrics on;' });
  await times(
    1000,
    (i) => request(edge, { agent, body: i % 5 ? toolCall(`tool ${i}`) : rpc(`method/${i}`) }),
    8,
  );

  await edge.reload({ servers: [real] });
  await request(edge, sessionless('tools/list'));
  for (const name of ['whoami', 'echo'])
    await request(edge, sessionless('tools/call', { name, arguments: {} }));

  const { samples, value, text } = await scrape(edge);
  const series = samples.filter(({ name }) => name === 'nginx_mcp_call_duration_seconds_count');
  assert.equal(new Set(series.map(({ labels }) => labels.name)).size, 200 + ['', 'other'].length);
  assert.equal(value('call_duration_seconds_count', { method: 'other' }), 200);
  for (const name of ['whoami', 'echo'])
    assert.equal(value('call_duration_seconds_count', { name, result: 'ok' }), 1);
  assert.deepEqual(promtool(['check', 'metrics'], text), { ok: true, output: '' });
});
