// What the tests of the queue, of health checks and of deploys have in common.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { serverStatus, upstreamStatus, withAdmin } from './admin.js';
import { assert, eventually, initialize, repoPath, times, waitFor } from './harness.js';
import { bothStores, testOn } from './stores.js';
import { freePort, listen } from './util.js';

/** An edge's options, with mcp_admin, mcp_metrics and $mcp_queue_time in the log. */
export const observed = (options) => withAdmin({ log: ['mcp_queue_time'], ...options });

export const onBothStores = testOn(bothStores(observed));

/** The tag of each tagged call that these servers have run. */
export const tagsRun = (servers) =>
  servers.flatMap(({ ledger }) => ledger.calls()).flatMap(({ tag }) => tag ?? []);

/** Repeats a call for as long as it fails for this reason. Resolves to the first other answer. */
export const callPast = (reason, call) =>
  waitFor(async () => {
    const answer = await call();
    return answer.reason !== reason && answer;
  }, `the end of ${reason}`);

export const untilQueued = (edge, count) =>
  eventually(async () => (await upstreamStatus(edge)).queued, count);

/** Queues each request once the one before it is queued. Resolves to their promises. */
export async function queueInTurn(edge, sends) {
  const answers = [];
  for (const send of sends) await untilQueued(edge, answers.push(send()));
  return answers;
}

/** Waits until each edge's status of the server has these members. */
export const untilStatus = (edges, server, expected) =>
  Promise.all(
    [edges].flat().map((edge) =>
      eventually(async () => {
        const status = await serverStatus(edge, server);
        return Object.fromEntries(Object.keys(expected).map((name) => [name, status?.[name]]));
      }, expected),
    ),
  );

/** New sessions, each with the `server` that has it and its `backendId` there. */
export const sessionsOn = (edges, count) =>
  times(
    count,
    async () => {
      const session = await initialize(edges);
      const { server, session: backendId } = await session.whoami();
      return Object.assign(session, { server, backendId });
    },
    Math.min(count, 8),
  );

export function assertEachRanOnce(servers) {
  const tags = tagsRun(servers);
  assert.ok(tags.length > 0);
  assert.equal(new Set(tags).size, tags.length);
}

/** Runs examples/deploy/deploy.sh, which calls `restart(address)`; resolves to { code, output }. */
export async function deploy(lab, adminUrl, restart, env) {
  const port = await freePort();
  const helper = net.createServer((socket) =>
    socket.once('data', async (request) => {
      const [, address] = /^GET \/(\S+)/.exec(request);
      const status = await restart(address).then(
        () => 200,
        () => 500,
      );
      socket.end(`HTTP/1.0 ${status} \r\n\r\n`);
    }),
  );
  await listen(helper, { port, host: '127.0.0.1' });

  const command = ['sh', '-c', `curl -fsS "http://127.0.0.1:${port}/$1"`, 'restart'];
  const child = spawn(repoPath('examples/deploy/deploy.sh'), [adminUrl, 'workers', ...command], {
    env: { ...process.env, no_proxy: '*', ...env },
  });
  lab.closeFirst(() => (child.kill(), helper.close()));
  const [[code], ...output] = await Promise.all([
    once(child, 'exit'),
    text(child.stdout),
    text(child.stderr),
  ]);
  return { code, output: output.join('') };
}
