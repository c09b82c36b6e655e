// A worker that dies while it holds the zone's lock, which only the master can free.
import fs from 'node:fs';
import { assert, initialize, test, waitFor } from '../lib/harness.js';

/** No other mapping has this size. */
const ZONE_SIZE = 1088 * 1024;

/** Stops a worker, and makes it the holder of the lock: the first word of the zone. */
async function stopWithLock(pid) {
  process.kill(pid, 'SIGSTOP');
  await waitFor(() => fs.readFileSync(`/proc/${pid}/status`, 'utf8').includes('(stopped)'));

  const mappings = fs.readFileSync(`/proc/${pid}/maps`, 'utf8').matchAll(/^(\w+)-(\w+) rw-s/gm);
  const [start] = [...mappings]
    .map(([, from, to]) => [parseInt(from, 16), parseInt(to, 16)])
    .find(([from, to]) => to - from === ZONE_SIZE);
  const memory = fs.openSync(`/proc/${pid}/mem`, 'r+');
  fs.writeSync(memory, new BigUint64Array([BigInt(pid)]), 0, 8, start);
  fs.closeSync(memory);
}

test('a reload ends although a worker dies with the lock meanwhile', async (lab) => {
  const edge = await lab.edge({ servers: [await lab.scripted()], affinity: `size=${ZONE_SIZE}` });
  const session = await initialize(edge);
  const before = await session.whoami();
  const [worker] = edge.workers();

  await stopWithLock(worker);
  edge.process.signal('SIGHUP');
  await edge.waitForLog('reconfiguring');
  await edge.killWorker(worker);

  await edge.waitForLog(`was locked by ${worker}`);
  assert.deepEqual(await session.whoami(), before);
});

test('the records are saved although a worker dies with the lock at the stop', async (lab) => {
  const edge = await lab.edge({ servers: [await lab.scripted()], affinity: `size=${ZONE_SIZE}` });
  await initialize(edge);
  const [worker] = edge.workers();
  edge.expectLog(`worker process ${worker} exited on signal 9`);
  edge.expectLog(`was locked by ${worker}`);

  await stopWithLock(worker);
  edge.process.signal('SIGTERM');
  assert.equal(await edge.process.exited, 0);

  await edge.start();
  await edge.waitForLog('has taken 1 saved records');
});
