import { figure, type Stats } from "../api";
import { Meter, Tile } from "../components/Parts";
import { bytes, percent } from "../format";

/** The share is of what data can take, not of the device, so that 100% is where writes fail. */
export function VolumeTile({ stats }: { stats: Stats }) {
  const { taken_bytes: taken, room_bytes: room } = stats.space;
  const share = room === 0 ? 1 : taken / (taken + room);
  const isCrowded = stats.warnings.some(({ id }) => id.startsWith("volume"));
  return (
    <Tile title="Volume" value={room === 0 ? "Full" : bytes(taken)}>
      <Meter share={share} colour={isCrowded ? "var(--red)" : "var(--blue)"} />
      <p class="label">
        {room === 0
          ? `${bytes(taken)} taken; the store needs the rest of ${bytes(figure(stats, "volume_size_bytes"))}`
          : `${percent(share)} full, with room for ${bytes(room)}`}
      </p>
    </Tile>
  );
}
