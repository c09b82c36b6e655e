// For "mcp_recover notify": a user chooses staging with one call, and wipes it with another.
import path from 'node:path';
import readline from 'node:readline';
import { api } from './admin.js';
import { pythonBinary } from './backends.js';
import { Session } from './client.js';
import { assert, connect, initialize, repoPath, waitFor } from './harness.js';
import { Process } from './process.js';

export const NOTICE = /was restarted.* is gone.* did not run.* can be made again/;

export function assertNotice({ status, text, message }) {
  assert.equal(status, 200, text);
  assert.equal(message?.result?.isError, true, text);
  assert.match(message.result.content[0].text, NOTICE);
}

/**
 * A session that is known to have called no tool: no edge serves it before its record is stored.
 * A new edge must have one worker, or another may write the record back before its first write.
 */
export async function unusedSession(edges) {
  const { id } = await initialize(edges[0]);
  const isStored = async () => (await api(edges.at(-1), 'lookup', { id })).state === 'live';
  await waitFor(isStored, 'the record');
  return new Session(edges, { id });
}

export const wipes = (servers, env) =>
  servers.flatMap(({ ledger }) => ledger.calls({ tool: `wipe ${env}` })).length;

// A user is a function that calls a tool, and resolves to the result's { isError, text }.

async function typescriptUser(edges, token) {
  const { client, fetch } = await connect(edges, { token });
  return async (name) => {
    const { isError, content } = await client.callTool({ name, arguments: {} });
    assert.deepEqual(fetch.failures, []);
    return { isError, text: content[0].text };
  };
}

async function pythonUser(lab, edge, token = '') {
  const name = lab.uniqueName('user');
  const log = path.join(lab.directory(name), 'output.log');
  const ca = edge.options?.tls?.ca;
  const args = [repoPath('t/clients/prompted.py'), String(edge.url), token];
  const user = new Process(pythonBinary(), args, {
    log,
    pipes: true,
    env: ca && { SSL_CERT_FILE: ca },
  });
  lab.closeFirst(() => user.kill());
  lab.services.push({ name, log, kill: () => user.kill() });

  const { stdin, stdout } = user.child;
  const lines = readline.createInterface({ input: stdout })[Symbol.asyncIterator]();
  const read = async () => JSON.parse((await lines.next()).value ?? assert.fail(`${name} died`));
  await read();
  return (tool) => (stdin.write(`${tool}\n`), read());
}

export const officialUsers = (lab, edges, token) =>
  Promise.all([typescriptUser(edges, token), pythonUser(lab, edges[0], token)]);

/** Each user chooses staging, and must be told once that `loseState()` has undone that. */
export async function survive(users, servers, loseState) {
  const all = (step) => Promise.all(users.map(step));
  const succeed = async (user, tool) => {
    const { isError, text } = await user(tool);
    assert.ok(!isError, text);
  };
  const before = wipes(servers, 'staging');

  await all((user) => succeed(user, 'use_env'));
  await loseState();
  await all(async (user) => {
    const { isError, text } = await user('wipe');
    assert.match(text, NOTICE);
    assert.ok(isError);
    await succeed(user, 'use_env');
    await succeed(user, 'wipe');
  });
  assert.equal(wipes(servers, 'production'), 0);
  assert.equal(wipes(servers, 'staging'), before + users.length);
}
