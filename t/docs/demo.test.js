import fs from 'node:fs';
import path from 'node:path';
import { assert, connect, repoPath, test } from '../lib/harness.js';
import { Process } from '../lib/process.js';
import { accepts, readText } from '../lib/util.js';

function startDemo(lab, KEEP) {
  const log = path.join(lab.dir, 'demo.log');
  const env = { KEEP, MCP_KEEP: '', TMPDIR: lab.directory('tmp') };
  const demo = new Process(process.execPath, [repoPath('examples/demo/demo.js')], { log, env });
  lab.services.push({
    name: 'demo',
    log,
    kill() {
      demo.signal('SIGTERM');
      return demo.exited;
    },
  });
  return { demo, output: () => readText(log), files: () => fs.readdirSync(env.TMPDIR) };
}

async function assertCleanedUp(output, files) {
  const ports = [...output().matchAll(/127\.0\.0\.1:(\d+)/g)].map(([, port]) => Number(port));
  assert.equal(new Set(ports).size, 4);
  for (const port of ports) assert.equal(await accepts({ port }), false);
  assert.deepEqual(files(), []);
}

test('the demo shows its five scenes and cleans up', async (lab) => {
  const { demo, output, files } = startDemo(lab, '');
  assert.equal(await demo.exited, 0);
  assert.equal(output().match(/client \d +(worker-\w)( \1){4}$/gm).length, 6);
  assert.match(output(), /6 streams are open; the workers hold 3 and nginx parks 3/);
  assert.match(output(), /worker-\w got a DELETE from nginx/);
  assert.match(
    output(),
    /kill -9 (worker-\w)\n[^]*This call did not run[^]* and (?!\1)worker-\w wipes staging/,
  );
  assert.match(output(), /worker-\w is back, and answers the call after \d+\.\d+ s in the queue/);
  await assertCleanedUp(output, files);
});

test('with KEEP=1 it serves a client at the printed URL until it is interrupted', async (lab) => {
  const { demo, output, files } = startDemo(lab, '1');
  const [, url] = await demo.until(() => /client at (\S+)\s/.exec(output()), 'a URL', 60_000);
  const client = await connect({ lab, url, port: new URL(url).port });
  assert.match((await client.call()).server, /^worker-/);
  await client.terminate();

  demo.signal('SIGINT');
  assert.equal(await demo.exited, 0);
  await assertCleanedUp(output, files);
});
