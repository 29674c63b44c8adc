interface SearchProps {
  label: string;
  placeholder: string;
  value: string;
  onInput: (typed: string) => void;
}

export function Search({ label, placeholder, value, onInput }: SearchProps) {
  return (
    <label class="grow">
      {label}
      <input
        type="search"
        placeholder={placeholder}
        spellcheck={false}
        autocapitalize="off"
        value={value}
        onInput={(event) => onInput(event.currentTarget.value)}
      />
    </label>
  );
}
