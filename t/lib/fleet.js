// The full-size run that several topologies share: 200 sessions on three official servers.
import { assert, assertCleanRun, shared } from './harness.js';

export const SESSIONS = 200;

// Any nginx that stops closes idle client connections, perhaps under a request that is on its way.
export const NO_KEEPALIVE = 'keepalive_timeout 0;';

export const fleet = shared((lab) =>
  Promise.all([lab.typescript(), lab.typescript({ json: true }), lab.python()]),
);

/** No call failed, each ran once, and each session used one server and was deleted there. */
export function assertFleetRun(report, servers) {
  assertCleanRun(report, SESSIONS);
  assert.deepEqual(
    report.httpFailures.filter(({ method }) => method !== 'GET'),
    [],
  );
  const ran = servers.flatMap(({ ledger }) => ledger.calls().map((call) => call.tag));
  assert.deepEqual(ran.sort(), report.succeeded.sort());
  assert.equal(servers.flatMap(({ ledger }) => ledger.opened()).length, SESSIONS);

  for (const { name, ledger } of servers) {
    const opened = ledger.opened();
    const strays = ledger.requests().filter(({ session }) => session && !opened.includes(session));
    assert.ok(opened.length > 0, `${name} got no session`);
    assert.deepEqual(strays, []);
    assert.deepEqual(ledger.live(), []);
  }
}
