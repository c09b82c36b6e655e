// Text that a client chooses is valid UTF-8 wherever the module writes it.
import { isUtf8 } from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import { assert, request, test } from '../lib/harness.js';
import { METRICS, promtool, scrape } from '../lib/prometheus.js';

// A lead byte as a tail, overlong forms, a surrogate, beyond U+10FFFF, a lone tail, a cut end.
const INVALID = ['c3e9', 'c080', 'e08080', 'eda080', 'f4908080', 'f8888080', '80', 'e282'];

const call = (name) =>
  Buffer.concat([
    Buffer.from('{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"'),
    name,
    Buffer.from('"}}'),
  ]);

async function start(lab) {
  const servers = [await lab.scripted()];
  return lab.edge({
    servers,
    upstream: 'mcp_call_metrics on;',
    server: METRICS,
    log: ['mcp_name'],
  });
}

test("a tool's name cannot spoil the metrics", async (lab) => {
  const edge = await start(lab);
  for (const name of [...INVALID.map((hex) => Buffer.from(hex, 'hex')), Buffer.from('é€😀')]) {
    await (await request(edge, { body: call(name) })).logged();
  }

  const { text, value } = await scrape(edge);
  const { ok, output } = promtool(['check', 'metrics'], text);
  assert.ok(ok, output);
  assert.equal(value('call_duration_seconds_count', { name: 'other' }), INVALID.length);
  assert.equal(value('call_duration_seconds_count', { name: 'é€😀' }), 1);
});

test('a variable is valid UTF-8, also where it is cut', async (lab) => {
  const edge = await start(lab);
  const logged = async (name) =>
    (await (await request(edge, { body: call(name) })).logged()).mcp_name;

  for (const hex of INVALID) {
    assert.equal(await logged(Buffer.from(hex, 'hex')), '?'.repeat(hex.length / 2));
  }
  assert.equal(await logged(Buffer.from('€'.repeat(400))), `${'€'.repeat(341)}?`);
  assert.ok(isUtf8(fs.readFileSync(path.join(edge.dir, 'access.log'))));
});

test('mcp_error takes only a message in UTF-8', async (lab) => {
  const check = (bytes) => {
    const text = Buffer.concat([Buffer.from('mcp_error "'), bytes, Buffer.from('";')]);
    const server = `location @busy { include ${lab.file('error.conf', text)}; }`;
    return lab.checkConfig({ servers: ['127.0.0.1:1'], server });
  };

  for (const hex of INVALID) {
    assert.match((await check(Buffer.from(hex, 'hex'))).output, /needs a message in UTF-8/, hex);
  }
  assert.ok((await check(Buffer.from('é€😀'))).ok);
});
