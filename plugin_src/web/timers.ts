// Timers share `host.sleep`s, because a sleep can't be cancelled and the host limits how many are pending.

interface Timer {
  dueTime: number;
  interval?: number;
  run(): void;
}

const timers = new Map<number, Timer>();
const wakeTimes = new Set<number>();
let lastId = 0;

function scheduleWake(): void {
  const dueTime = timers.values().reduce((earliest, timer) => Math.min(earliest, timer.dueTime), Infinity);
  if (dueTime >= Math.min(...wakeTimes)) return;
  wakeTimes.add(dueTime);
  const handleWake = () => {
    wakeTimes.delete(dueTime);
    runDueTimers(dueTime);
    scheduleWake();
  };
  // The sleep fails while the plugin loads. Such a timer never runs.
  host.sleep(Math.max(dueTime - Date.now(), 0)).then(handleWake, () => (wakeTimes.clear(), timers.clear()));
}

function runDueTimers(time: number): void {
  const dueTimers = [...timers].filter(([, timer]) => timer.dueTime <= time);
  for (const [id, timer] of dueTimers.sort(([, a], [, b]) => a.dueTime - b.dueTime)) {
    // As a microtask, an error that the callback throws ends the call.
    queueMicrotask(() => {
      if (!timers.has(id)) return;
      if (timer.interval === undefined) timers.delete(id);
      else timer.dueTime = Date.now() + timer.interval;
      timer.run();
      scheduleWake();
    });
    timer.dueTime = Infinity;
  }
}

function addTimer(run: () => void, delay: unknown, repeats: boolean): number {
  const milliseconds = Math.max(Number(delay) || 0, 0);
  timers.set(++lastId, { dueTime: Date.now() + milliseconds, interval: repeats ? milliseconds : undefined, run });
  scheduleWake();
  return lastId;
}

export function setTimeout(callback: (...args: unknown[]) => void, delay?: number, ...args: unknown[]): number {
  return addTimer(() => callback(...args), delay, false);
}

export function setInterval(callback: (...args: unknown[]) => void, delay?: number, ...args: unknown[]): number {
  return addTimer(() => callback(...args), delay, true);
}

export function clearTimeout(id?: number): void {
  timers.delete(id!);
}

export { clearTimeout as clearInterval };
