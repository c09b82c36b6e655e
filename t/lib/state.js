// The directory of mcp_state_path, where it is by default.
import fs from 'node:fs';
import path from 'node:path';

export const stateDir = (edge) => path.join(edge.dir, 'mcp');

export const stateFiles = (edge, pattern = /./) =>
  fs
    .readdirSync(stateDir(edge))
    .filter((name) => pattern.test(name))
    .map((name) => path.join(stateDir(edge), name));

/** The files of zones, and not the secrets or locks. */
export const recordFiles = (edge) => stateFiles(edge, /\.\d+$/);

/** Ways for an edge to end. */
export const STOPS = {
  QUIT: (edge) => edge.stop(),
  TERM: (edge) => {
    edge.process.signal('SIGTERM');
    return edge.process.exited;
  },
  'kill -9': (edge) => edge.kill(),
};
