import assert from 'node:assert/strict';
import { readText, repoPath, waitFor } from './util.js';

const OUTCOMES = readText(repoPath('docs/directives.md')).split('\n## Outcomes\n')[1];

/** The response has a status that the manual's table gives for its outcome. */
function assertDocumentedStatus({ status, rpcMethod }, outcome) {
  const [, cell] = new RegExp(`^\\| \`${outcome}\` \\| (.*?) \\|`, 'm').exec(OUTCOMES) ?? [];
  assert.ok(cell, `docs/directives.md has no outcome ${outcome}`);
  const listed = cell.split(' or ').map(Number);
  // The text above the table of failed calls makes this exception.
  const allowed = listed.includes(200) && rpcMethod === 'server/discover' ? [503] : listed;
  assert.ok(allowed.includes(status), `${outcome} has status ${status}; documented: ${allowed}`);
}

export async function assertOutcome(answer, outcome) {
  const entry = await answer.logged();
  assert.equal(entry.mcp_outcome, outcome, `${answer.status} ${answer.text}`);
  return entry;
}

/** An error that the module made: its status, its JSON-RPC body and its access log entry. */
export function assertRefusal(answer, status, outcome) {
  const seen = { status: answer.status, reason: answer.reason, state: answer.state };
  assert.deepEqual(seen, { status, reason: outcome, state: 'ended' });
  assert.equal(answer.message.jsonrpc, '2.0');
  assertDocumentedStatus(answer, outcome);
  return assertOutcome(answer, outcome);
}

/** An initialize that a limit refused. */
export async function assertTurnedAway(answer, status, outcome) {
  await assertRefusal(answer, status, outcome);
  assert.ok(Number(answer.headers['retry-after']) > 0);
  assert.equal(answer.sessionId, undefined);
}

/** The module's one 404. */
export async function assertNotFound(answer, outcome) {
  const entry = await assertRefusal(answer, 404, outcome);
  assert.equal(answer.message.error.code, -32001);
  assert.equal(answer.message.error.message, 'Session not found');
  return entry;
}

/** A call that failed at the edge: 200, with a JSON-RPC error that has the call's id. */
export async function assertFailedCall(answer, id, outcome) {
  const entry = await assertRefusal(answer, 200, outcome);
  assert.equal(answer.message.id, id);
  return entry;
}

/** The report of lab.load(): all sessions completed, nothing failed, none changed its server. */
export function assertCleanRun(report, sessions) {
  assert.deepEqual(report.failures, []);
  assert.equal(report.sessions.filter((session) => session.completed).length, sessions);
  assert.deepEqual(
    report.sessions.filter((session) => session.servers.length !== 1),
    [],
  );
}

/** Waits until `read()` gives `expected`, and shows the difference if it never does. */
export async function eventually(read, expected) {
  let difference;
  const equal = async () => {
    const actual = await read();
    try {
      assert.deepEqual(actual, expected);
      return true;
    } catch (error) {
      difference = error;
      return false;
    }
  };
  await waitFor(equal).catch((error) => {
    throw difference ?? error;
  });
}
